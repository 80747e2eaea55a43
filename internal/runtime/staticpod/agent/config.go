package agent

import (
	"bytes"
	"errors"
	"fmt"
	"maps"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// versionOf is unknown until an image with a tag that does not say has been seen to run.
func (a *agent) versionOf(etcd *found) version.Version {
	known, image := a.journal.Member, etcd.Container.Image
	if declared := known.Declaration; declared.Config != nil && declared.Image == image {
		return version.Of(declared.Config.Version)
	}
	if tagged := imageref.Parse(image).Version(); tagged.Known() {
		return tagged
	}
	return version.Of(known.Versions[image])
}

func (a *agent) learnImage(seen *view) {
	known, image := &a.journal.Member, seen.etcd.Container.Image
	if a.journal.Step != nil || a.isChanging(manifest.Etcd) {
		return
	}
	if !a.versionOf(seen.etcd).Known() && seen.etcdAnswers() {
		known.Versions = with(known.Versions, image, seen.answer.Version.String())
	}
	if config := a.configOf(seen.etcd); config != nil && config.Image == "" && seen.etcdServes() {
		known.AdoptedImage, known.Images = image, with(known.Images, config.Version, image)
	}
}

func with(m map[string]string, key, value string) map[string]string {
	extended := map[string]string{}
	maps.Copy(extended, m)
	extended[key] = value
	return extended
}

// configOf says in a plan's terms what a manifest runs: the declaration, less whatever
// another tool has changed since. That makes it another revision, which the planner corrects.
func (a *agent) configOf(etcd *found) *v1.MemberConfig {
	if etcd == nil {
		return nil
	}
	runs := a.versionOf(etcd)
	switch {
	case !runs.Known():
		return nil
	case etcd.isLegacy():
		return new(plan.LegacyConfig(runs.String()))
	}

	image, flags := "", map[string]string{}
	if declared := a.journal.Member.Declaration; declared.Config != nil {
		if declared.Image == etcd.Container.Image {
			image = declared.Config.Image
		}
		flags, _ = etcdflags.Translate(declared.Config.Flags, runs.Minor)
		maps.DeleteFunc(flags, func(name, value string) bool {
			return !etcdflags.Includes(etcd.Flags, manifest.Literal(map[string]string{name: value}))
		})
	}
	return new(plan.NewConfig(runs.String(), image, flags))
}

// imageFor falls back on the adopted repository.
func (a *agent) imageFor(config v1.MemberConfig, current *found) string {
	if config.Image != "" {
		return imageref.Parse(config.Image).Tagged(config.Version).String()
	}
	known := a.journal.Member
	if known.AdoptedImage == "" {
		known.AdoptedImage, known.Images = current.Container.Image, map[string]string{a.versionOf(current).String(): current.Container.Image}
	}
	adopted := imageref.Parse(known.AdoptedImage)
	if earlier := known.Images[config.Version]; imageref.Parse(earlier).Repository == adopted.Repository {
		return earlier
	}
	return adopted.At(config.Version).String()
}

// declare works out the flags under a configuration.
func (a *agent) declare(config v1.MemberConfig, current *found, displaced etcdflags.Displaced) (map[string]string, declaration) {
	flags, displaced := etcdflags.Overlay(current.Flags, displaced, manifest.Literal(config.Flags), version.Of(config.Version).Minor)
	return flags, declaration{Config: &config, Image: a.imageFor(config, current), Displaced: displaced}
}

// meets returns the declaration under which the manifest, as it is, runs config.
func (a *agent) meets(current *found, config v1.MemberConfig) (declaration, bool) {
	if current == nil {
		return declaration{}, false
	}
	flags, declared := a.declare(config, current, a.journal.Member.Declaration.Displaced)
	same := a.versionOf(current) == version.Of(config.Version) && declared.Image == current.Container.Image && etcdflags.Equal(flags, current.Flags)
	return declared, same && !config.Legacy && !current.isLegacy()
}

// recognise takes a configuration that the manifest already meets for the one that runs. So
// a plan that describes a cluster restarts nothing, and nor does a node that kubeadm has joined.
func (a *agent) recognise(seen *view, spec *v1.EtcdMemberSpec) {
	if seen.etcd == nil || a.journal.Step != nil {
		return
	}
	a.adoptRaisedQuota(seen.etcd)
	for _, config := range spec.Checks {
		declared, met := a.meets(seen.etcd, config)
		if !met {
			continue
		}
		if a.journal.Member.Declaration.Config == nil && spec.AdoptedFlags != nil {
			_, declared.Displaced = etcdflags.Overlay(spec.AdoptedFlags, nil, config.Flags, version.Of(config.Version).Minor)
		}
		a.journal.Member.Declaration = declared
	}
}

// adoptRaisedQuota takes a quota that a person has raised above the plan's for the host's own. So a
// configuration that names no quota keeps it, as that of a repair or of a new member does.
func (a *agent) adoptRaisedQuota(current *found) {
	declared := &a.journal.Member.Declaration
	if _, displaced := declared.Displaced[etcdflags.Quota]; displaced && etcdflags.QuotaBytes(current.Flags) > etcdflags.QuotaBytes(declared.Config.Flags) {
		declared.Displaced = maps.Clone(declared.Displaced)
		delete(declared.Displaced, etcdflags.Quota)
	}
}

// render is the manifest that runs config.
func (a *agent) render(current *found, config v1.MemberConfig) (side, error) {
	if config.Legacy {
		return a.setAsideSide(config)
	}
	known, displaced := a.journal.Member, a.journal.Member.Declaration.Displaced
	if known.Peer.ID == "" {
		return side{}, errors.New("etcd has not yet confirmed which member it is")
	}
	base := current
	if current.isLegacy() {
		var err error
		if base, err = a.successorOf(current); err != nil {
			return side{}, fmt.Errorf("%s cannot be taken over: %w", current.File, err)
		}
		displaced = nil
	}

	flags, declared := a.declare(config, base, displaced)
	// With these, an emptied member can neither found a cluster nor rejoin under its old ID.
	flags["initial-cluster-state"], flags["initial-cluster"] = "existing", known.Peer.Name+"="+known.Peer.PeerURL
	content, err := manifest.Edit(base.Content, manifest.Etcd, declared.Image, flags)
	if err == nil && base.Pod.UID != "" {
		content, err = manifest.Unpin(content)
	}
	return side{File: etcdFile, Content: content, Config: &config, Declaration: declared}, err
}

// beforeLastRestart is the very manifest that a rollback is for, unless it has been edited since.
func (a *agent) beforeLastRestart(current *found, config *v1.MemberConfig) (side, bool) {
	last := a.journal.Member.LastRestart
	if last == nil || last.From.Config.Revision != config.Revision || !bytes.Equal(last.To.Content, current.Content) {
		return side{}, false
	}
	return last.From, true
}

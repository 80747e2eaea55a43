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

// versionOf returns the etcd version that a manifest runs. If the image's tag names no version, the version is
// unknown until that etcd has answered.
func (a *agent) versionOf(etcd *staticPod) version.Version {
	known, image := a.journal.Member, etcd.Container.Image
	if declared := known.Declaration; declared.Config != nil && declared.Image == image {
		return version.Of(declared.Config.Version)
	}
	if tagged := imageref.Parse(image).Version(); tagged.Known() {
		return tagged
	}
	return version.Of(known.Versions[image])
}

func (a *agent) learnImage(observed *observation) {
	known, image := &a.journal.Member, observed.etcd.Container.Image
	if a.journal.Step != nil || a.isChanging(manifest.Etcd) {
		return
	}
	if !a.versionOf(observed.etcd).Known() && observed.etcdAnswers() {
		known.Versions = with(known.Versions, image, observed.etcdStatus.Version.String())
	}
	if config := a.configOf(observed.etcd); config != nil && config.Image == "" && observed.etcdServes() {
		known.AdoptedImage, known.Images = image, with(known.Images, config.Version, image)
	}
}

func with(m map[string]string, key, value string) map[string]string {
	extended := map[string]string{}
	maps.Copy(extended, m)
	extended[key] = value
	return extended
}

// configOf returns the configuration that a manifest runs: the declared configuration, less whatever another
// tool has changed since. Such a change gives another configuration hash, which the planner corrects.
func (a *agent) configOf(etcd *staticPod) *v1.MemberConfig {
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
			return !etcdflags.Includes(etcd.Flags, etcdflags.Literal(map[string]string{name: value}))
		})
	}
	return new(plan.Rehash(v1.MemberConfig{Version: runs.String(), Image: image, Flags: flags, TrustedCAs: a.certificates().TrustedCAs()}))
}

// imageFor returns the image for a configuration. If the plan names no image, it uses the adopted image's
// repository.
func (a *agent) imageFor(config v1.MemberConfig, current *staticPod) string {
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

// declare returns the manifest's flags under a configuration, and the declaration that records them.
func (a *agent) declare(config v1.MemberConfig, current *staticPod, displaced etcdflags.Displaced) (map[string]string, declaration) {
	flags, displaced := etcdflags.Overlay(current.Flags, displaced, etcdflags.Literal(config.Flags), version.Of(config.Version).Minor)
	return flags, declaration{Config: &config, Image: a.imageFor(config, current), Displaced: displaced}
}

// meets reports whether the unchanged manifest already runs config, and returns the declaration that says so.
func (a *agent) meets(current *staticPod, config v1.MemberConfig) (declaration, bool) {
	if current == nil {
		return declaration{}, false
	}
	flags, declared := a.declare(config, current, a.journal.Member.Declaration.Displaced)
	same := a.versionOf(current) == version.Of(config.Version) && declared.Image == current.Container.Image && etcdflags.Equal(flags, current.Flags)
	return declared, same && config.TrustedCAs == a.certificates().TrustedCAs() && !config.Legacy && !current.isLegacy()
}

// recognise records a wanted configuration as the running one if the manifest already meets it. So a plan that
// describes the existing cluster restarts nothing, and neither does a node that kubeadm has joined.
func (a *agent) recognise(observed *observation, spec *v1.EtcdMemberSpec) {
	if observed.etcd == nil || a.journal.Step != nil {
		return
	}
	a.adoptRaisedQuota(observed.etcd)
	for _, config := range spec.Checks {
		declared, met := a.meets(observed.etcd, config)
		if !met {
			continue
		}
		if a.journal.Member.Declaration.Config == nil && spec.AdoptedFlags != nil {
			_, declared.Displaced = etcdflags.Overlay(spec.AdoptedFlags, nil, config.Flags, version.Of(config.Version).Minor)
		}
		a.journal.Member.Declaration = declared
	}
}

// adoptRaisedQuota treats a quota that a person has raised above the plan's quota as the host's own setting. A
// configuration that names no quota, such as that of a repair or a new member, then keeps the raised quota.
func (a *agent) adoptRaisedQuota(current *staticPod) {
	declared := &a.journal.Member.Declaration
	if _, displaced := declared.Displaced[etcdflags.Quota]; displaced && etcdflags.QuotaBytes(current.Flags) > etcdflags.QuotaBytes(declared.Config.Flags) {
		declared.Displaced = maps.Clone(declared.Displaced)
		delete(declared.Displaced, etcdflags.Quota)
	}
}

// render returns the manifest that runs config.
func (a *agent) render(current *staticPod, config v1.MemberConfig) (manifestFile, error) {
	if config.Legacy {
		return a.legacyManifest(config)
	}
	known, displaced := a.journal.Member, a.journal.Member.Declaration.Displaced
	if known.Peer.ID == "" {
		return manifestFile{}, errors.New("etcd has not yet confirmed which member it is")
	}
	base := current
	if current.isLegacy() {
		var err error
		if base, err = a.successorOf(current); err != nil {
			return manifestFile{}, fmt.Errorf("%s cannot be taken over: %w", current.File, err)
		}
		displaced = nil
	}

	flags, declared := a.declare(config, base, displaced)
	// With these flags, a member that has lost its data can neither bootstrap a cluster nor rejoin under its old
	// ID.
	flags["initial-cluster-state"], flags["initial-cluster"] = "existing", known.Peer.Name+"="+known.Peer.PeerURL
	if config.TrustedCAs != a.certificates().TrustedCAs() {
		// A member with data ignores the token. The kubelet restarts only a pod whose manifest has changed.
		flags[initialToken] = plan.Digest([]string{flags[initialToken], config.TrustedCAs})
	}
	content, err := manifest.Edit(base.Content, manifest.Etcd, declared.Image, flags)
	return manifestFile{File: etcdFile, Content: content, Config: &config, Declaration: declared}, err
}

// beforeLastRestart returns the exact manifest from before the last restart, if config rolls that restart back
// and nobody has edited the manifest since.
func (a *agent) beforeLastRestart(current *staticPod, config *v1.MemberConfig) (manifestFile, bool) {
	last := a.journal.Member.LastRestart
	if last == nil || last.From.Config.Revision != config.Revision || !bytes.Equal(last.To.Content, current.Content) {
		return manifestFile{}, false
	}
	return last.From, true
}

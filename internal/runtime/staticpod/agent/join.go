package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const initialCluster = "initial-cluster"

// newcomer is where a new member on this host would be, and what it would be called.
func (a *agent) newcomer(seen *view) v1.Peer {
	address := a.address(seen)
	return v1.Peer{Name: a.Node, PeerURL: manifest.DefaultURL(address, manifest.PeerPort), ClientURL: manifest.DefaultURL(address, manifest.ClientPort)}
}

// join starts a learner that etcd already lists. It needs no step: there is nothing to go back to.
func (a *agent) join(seen *view, in *v1.Instruction) error {
	peer := a.newcomer(seen)
	switch {
	case in.PeerURL != peer.PeerURL:
		return fmt.Errorf("etcd lists the learner at %s, but this host would listen at %s", in.PeerURL, peer.PeerURL)
	case seen.etcd != nil || seen.dataInUse || a.journal.Member.Retiring != "":
		return errors.New("an etcd is still on this host")
	case a.vacancy == nil:
		return errors.New("the EtcdMember has no vacancy")
	}
	if err := a.passedCheck(in.Config); err != nil {
		return err
	}
	next, err := a.renderNewcomer(seen, *in.Config, in.MemberID, in.Peers)
	if err != nil {
		return err
	}
	if err := a.issueMissing(a.address(seen)); err != nil {
		return err
	}
	// A database that has lost its log counts as no data, but etcd would take it up.
	if err := a.moveDataTo(a.asidePath("unknown")); err != nil {
		return err
	}

	peer.ID = in.MemberID
	a.journal.Member = member{ClusterID: in.ClusterID, Peer: peer, Declaration: next.Declaration}
	if err := a.journal.save(); err != nil {
		return err
	}
	a.Log.Info("joining", "sequence", in.Sequence, "member", in.MemberID, "config", in.Config)
	return a.startNewcomer(next.Content)
}

func (a *agent) startNewcomer(content []byte) error {
	delete(a.changes, manifest.Etcd)
	a.joiner = joiner{writtenAt: time.Now()}
	return writeAtomically(a.manifestPath(etcdFile), content, private)
}

// renderNewcomer is the manifest with which a learner starts.
func (a *agent) renderNewcomer(seen *view, config v1.MemberConfig, memberID string, peers []v1.Peer) (side, error) {
	base, displaced, err := a.newcomersBase(seen, version.Of(config.Version))
	if err != nil {
		return side{}, err
	}
	flags, declared := a.declare(config, base, displaced)
	maps.DeleteFunc(flags, etcdflags.Harmful)
	if config.Image == "" {
		declared.Image = cmp.Or(a.vacancy.Image, manifest.KubeadmImage.At(config.Version).String())
	}
	own := a.newcomer(seen)
	flags["name"], flags["initial-cluster-state"], flags[initialCluster] = own.Name, "existing", runner.InitialCluster(own.Name, own.PeerURL, peers)
	// A joiner's etcd ignores the token. It makes the pod a new one, which inherits no back-off from a predecessor that crashed.
	flags["initial-cluster-token"] = memberID
	content, err := manifest.Edit(base.Content, manifest.Etcd, declared.Image, flags)
	return side{File: etcdFile, Content: content, Config: &config, Declaration: declared}, err
}

// newcomersBase is the host's former manifest, where that still fits, or else one like kubeadm's.
func (a *agent) newcomersBase(seen *view, runs version.Version) (*found, etcdflags.Displaced, error) {
	own := a.newcomer(seen)
	if former := a.journal.Former; former != nil {
		base, err := former.parse(manifest.Etcd)
		if err == nil && base.Pod.UID == "" && a.manageable(base) == nil &&
			base.FirstURL("initial-advertise-peer-urls") == own.PeerURL && base.FirstURL("advertise-client-urls") == own.ClientURL {
			return base, former.Declaration.Displaced, nil
		}
	}

	flags := a.vacancy.Flags
	if a.vacancy.Image == "" {
		flags, _ = etcdflags.Translate(manifest.KubeadmFlags, runs.Minor)
	}
	content, err := manifest.New(manifest.Member{
		Name: own.Name, PeerURL: own.PeerURL, ClientURL: own.ClientURL, Version: runs, DataDir: a.DataDir, PKIDir: a.PKIDir,
	}, manifest.KubeadmImage.At(runs.String()).String(), flags)
	if err != nil {
		return nil, nil, err
	}
	base, err := side{File: etcdFile, Content: content}.parse(manifest.Etcd)
	return base, nil, err
}

// refreshPeers follows the members until the learner has data: etcd takes only their exact list.
func (a *agent) refreshPeers(seen *view, in *v1.Instruction) {
	known := a.journal.Member
	if in == nil || in.Task != v1.TaskJoin || in.MemberID != known.Peer.ID || seen.etcd == nil || seen.hasData || known.HadData {
		return
	}
	current := runner.InitialCluster(known.Peer.Name, known.Peer.PeerURL, in.Peers)
	if current == seen.etcd.Flags[initialCluster] {
		return
	}
	content, err := manifest.Edit(seen.etcd.Content, manifest.Etcd, seen.etcd.Container.Image, with(seen.etcd.Flags, initialCluster, current))
	if err == nil {
		err = a.startNewcomer(content)
	}
	seen.addFault(err)
}

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const initialCluster, initialToken = "initial-cluster", "initial-cluster-token"

// newMember returns the name and URLs that a new member on this host would have.
func (a *agent) newMember(observed *observation) v1.Peer {
	address := a.address(observed)
	return v1.Peer{Name: a.Node, PeerURL: manifest.DefaultURL(address, manifest.PeerPort), ClientURL: manifest.DefaultURL(address, manifest.ClientPort)}
}

// join starts a learner that etcd already lists. It needs no step, since there is no old manifest to roll back
// to.
func (a *agent) join(observed *observation, in *v1.Instruction) error {
	peer := a.newMember(observed)
	switch {
	case in.PeerURL != peer.PeerURL:
		return fmt.Errorf("etcd lists the learner at %s, but this node would listen at %s", in.PeerURL, peer.PeerURL)
	case observed.etcd != nil || observed.dataInUse || a.journal.Member.Decommissioning != "":
		return errors.New("this node still has an etcd")
	case a.joinDefaults == nil:
		return errors.New("the EtcdMember has no spec.vacancy, which gives a new member its image and flags")
	}
	if err := a.passedPreflight(in.Config); err != nil {
		return err
	}
	next, err := a.renderNewMember(observed, *in.Config, in.MemberID, in.Peers)
	if err != nil {
		return err
	}
	if err := a.issueMissing(a.address(observed)); err != nil {
		return err
	}
	if err := a.trust(in.Config.TrustedCAs); err != nil {
		return err
	}
	// A database without a write-ahead log counts as no data, but etcd would still open it.
	if err := a.moveDataTo(a.removedDataPath("unknown")); err != nil {
		return err
	}

	peer.ID = in.MemberID
	a.journal.Member = member{ClusterID: in.ClusterID, Peer: peer, Declaration: next.Declaration}
	if err := a.journal.save(); err != nil {
		return err
	}
	a.Log.Info("joining", "sequence", in.Sequence, "member", in.MemberID, "config", in.Config)
	return a.startNewMember(next.Content)
}

func (a *agent) startNewMember(content []byte) error {
	delete(a.changes, manifest.Etcd)
	a.joiner = joiner{writtenAt: time.Now()}
	return fsutil.WriteAtomically(a.manifestPath(etcdFile), content, private)
}

// renderNewMember returns the manifest with which a learner starts.
func (a *agent) renderNewMember(observed *observation, config v1.MemberConfig, memberID string, peers []v1.Peer) (manifestFile, error) {
	base, displaced, err := a.newMemberBase(observed, version.Of(config.Version))
	if err != nil {
		return manifestFile{}, err
	}
	flags, declared := a.declare(config, base, displaced)
	maps.DeleteFunc(flags, etcdflags.Harmful)
	if config.Image == "" {
		declared.Image = cmp.Or(a.joinDefaults.Image, imageref.KubeadmImage.At(config.Version).String())
	}
	own := a.newMember(observed)
	flags["name"], flags["initial-cluster-state"], flags[initialCluster] = own.Name, "existing", runner.InitialCluster(own.Name, own.PeerURL, peers)
	// A joining etcd ignores the token. The token makes the pod a new pod, which inherits no back-off from a
	// predecessor that crashed.
	flags[initialToken] = memberID
	content, err := manifest.Edit(base.Content, manifest.Etcd, declared.Image, flags)
	return manifestFile{File: etcdFile, Content: content, Config: &config, Declaration: declared}, err
}

// newMemberBase returns the manifest that a new member's is based on: the host's former manifest if that still
// fits, or else a manifest like kubeadm's.
func (a *agent) newMemberBase(observed *observation, runs version.Version) (*staticPod, etcdflags.Displaced, error) {
	own := a.newMember(observed)
	if former := a.journal.Former; former != nil {
		base, err := former.parse(manifest.Etcd)
		if err == nil && base.Pod.UID == "" && a.manageable(base) == nil &&
			base.FirstURL("initial-advertise-peer-urls") == own.PeerURL && base.FirstURL("advertise-client-urls") == own.ClientURL {
			return base, former.Declaration.Displaced, nil
		}
	}

	flags := a.joinDefaults.Flags
	if a.joinDefaults.Image == "" {
		flags, _ = etcdflags.Translate(manifest.KubeadmFlags, runs.Minor)
	}
	content, err := manifest.New(manifest.Member{
		Name: own.Name, PeerURL: own.PeerURL, ClientURL: own.ClientURL, Version: runs, DataDir: a.DataDir, PKIDir: a.PKIDir,
	}, imageref.KubeadmImage.At(runs.String()).String(), flags)
	if err != nil {
		return nil, nil, err
	}
	base, err := manifestFile{File: etcdFile, Content: content}.parse(manifest.Etcd)
	return base, nil, err
}

// refreshPeers keeps a learner's --initial-cluster current until the learner has data, since etcd accepts only
// the exact list of members.
func (a *agent) refreshPeers(observed *observation, in *v1.Instruction) {
	known := a.journal.Member
	if in == nil || in.Task != v1.TaskJoin || in.MemberID != known.Peer.ID || observed.etcd == nil || observed.hasData || known.HadData {
		return
	}
	current := runner.InitialCluster(known.Peer.Name, known.Peer.PeerURL, in.Peers)
	if current == observed.etcd.Flags[initialCluster] {
		return
	}
	content, err := manifest.Edit(observed.etcd.Content, manifest.Etcd, observed.etcd.Container.Image, with(observed.etcd.Flags, initialCluster, current))
	if err == nil {
		err = a.startNewMember(content)
	}
	observed.addFault(err)
}

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

// NewMachine says what remains to be done on a machine that has a restored etcd, and no API server.
type NewMachine struct {
	// ConfigFile is the configuration for kubeadm init. If it is empty, NoConfig says why.
	ConfigFile string
	NoConfig   error
	kubeadm.Init
	// Missing are the files and directories that the configuration mounts, and that the machine lacks.
	Missing []string
	// Address is the machine's address, and Endpoints are the new cluster's client URLs.
	Address   string
	Endpoints []string
}

// nameNewMember decides on the name and the address of a member that has no manifest yet, as kubeadm would.
func (r *recovery) nameNewMember() error {
	if _, err := os.Stat(r.pkiPath("ca.crt")); err != nil {
		return fmt.Errorf("there is no %s, and no CA for a new member (%w); on a new machine, first copy %s from a control-plane node or from your backups",
			r.manifestPath(etcdFile), err, filepath.Dir(r.PKIDir))
	}
	if r.Node == "" {
		host, err := os.Hostname()
		if err != nil {
			return fmt.Errorf("%w; give --node", err)
		}
		r.Node = strings.ToLower(strings.TrimSpace(host))
	}
	if r.Address = cmp.Or(r.Address, hostOf(r.Peers[r.Node]), r.address(&observation{directory: r.manifests})); r.Address == "" {
		ip, err := utilnet.ChooseHostInterface()
		if err != nil {
			return fmt.Errorf("%w; give --address", err)
		}
		r.Address = ip.String()
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(r.Address, "0"))
	if err != nil {
		return fmt.Errorf("etcd could not listen at %s (%w); give one of this machine's addresses as --address", r.Address, err)
	}
	r.Member = restore.Alone(r.Node, cmp.Or(r.Peers[r.Node], manifest.DefaultURL(r.Address, manifest.PeerPort)), "")
	return listener.Close()
}

// fitToDatabase reads what the control plane has stored about itself. A node with no member gets a manifest and
// certificates from that, and a new machine also gets a configuration for kubeadm.
func (r *recovery) fitToDatabase() (err error) {
	if r.stored, err = kubeadm.ReadStored(r.Database.Path); err != nil {
		return err
	}
	_, noConfig := os.Stat(r.initConfigPath())
	isNew := r.manifests.etcd == nil
	if isNew {
		if r.manifests.etcd, err = r.newManifest(); err != nil {
			return err
		}
		if err := r.identify(); err != nil {
			return err
		}
	}
	var names []string
	if r.manifests.apiServer == nil && (isNew || noConfig == nil) {
		if err := r.configureKubeadm(); err != nil {
			return err
		}
		names = r.Machine.EtcdNames
	}
	if !isNew {
		return nil
	}
	return r.certify(names)
}

// newManifest returns kubeadm's manifest, with the image and the flags that a member had at the time of the backup.
func (r *recovery) newManifest() (*staticPod, error) {
	runs := version.Of(r.Version)
	image := imageref.KubeadmImage.At(r.Version).String()
	flags, _ := etcdflags.Translate(manifest.KubeadmFlags, runs.Minor)
	for _, etcd := range r.stored.Etcds {
		ran := cmp.Or(imageref.Parse(etcd.Container.Image).Version(), runs)
		if !etcd.Scripted && etcd.Container.Image != manifest.NoImage && ran.Known() && (r.Version == "" || ran == runs) && r.Database.CheckVersion(ran.String()) == nil {
			runs, image, flags = ran, etcd.Container.Image, manifest.Settable(etcd.Flags)
			break
		}
	}
	if !runs.Known() {
		return nil, fmt.Errorf("there is no %s, and the backup does not say which etcd to run; give --etcd-version", r.manifestPath(etcdFile))
	}
	maps.DeleteFunc(flags, etcdflags.Harmful)
	// A listener at the old node's address would keep etcd from starting.
	for _, old := range r.backedUpMembers() {
		if listeners := flags[manifest.MetricsFlag]; listeners != "" {
			flags[manifest.MetricsFlag] = strings.ReplaceAll(listeners, "//"+net.JoinHostPort(hostOf(old.PeerURL), ""), "//"+net.JoinHostPort(r.Address, ""))
		}
	}
	content, err := manifest.New(manifest.Member{
		Name: r.Node, PeerURL: r.Member.Peers[r.Node], ClientURL: manifest.DefaultURL(r.Address, manifest.ClientPort), Version: runs, DataDir: r.DataDir, PKIDir: r.PKIDir,
	}, image, flags)
	if err != nil {
		return nil, err
	}
	return manifestFile{File: etcdFile, Content: content}.parse(manifest.Etcd)
}

// backedUpMembers returns the members that the cluster may have had at the restored point. The database's own list
// is as old as the last snapshot before that point, so the mirror pods complete it.
func (r *recovery) backedUpMembers() []v1.Peer {
	members := slices.Clone(r.Database.Peers())
	for _, etcd := range r.stored.Etcds {
		// A pod does not say its member's ID.
		member := v1.Peer{ID: "unknown", Name: etcd.Flags["name"], PeerURL: etcd.FirstURL("initial-advertise-peer-urls"), ClientURL: etcd.FirstURL("advertise-client-urls")}
		if address := hostOf(member.PeerURL); address != "" && memberAt(members, address).ID == "" {
			members = append(members, member)
		}
	}
	return members
}

func (r *recovery) initConfigPath() string { return filepath.Join(r.StateDir, "kubeadm-init.yaml") }

func (r *recovery) configureKubeadm() error {
	machine := &NewMachine{Address: r.Address, Endpoints: clientURLsOf(r.founders(nil))}
	r.Machine = machine
	if machine.Init, machine.NoConfig = r.stored.Init(r.Node, r.Address, machine.Endpoints); machine.NoConfig != nil {
		return nil //nolint:nilerr // the restore goes on, and tells the person to use their own configuration
	}
	machine.Missing = slices.DeleteFunc(slices.Clone(machine.HostPaths), func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
	machine.ConfigFile = r.initConfigPath()
	return fsutil.WriteAtomically(machine.ConfigFile, machine.Config, private)
}

// certify gives the node certificates for its own name and address. The PKI may be a copy of another node's.
// kubeadm issues the API server's certificate again, if it is missing.
func (r *recovery) certify(moreNames []string) error {
	wanted := map[string][]string{r.pkiPath("server"): {r.Node, r.Address}, r.pkiPath("peer"): {r.Node, r.Address}, r.pkiPath("healthcheck-client"): nil}
	if r.Machine != nil {
		wanted[filepath.Join(filepath.Dir(r.PKIDir), "apiserver")] = []string{r.Node, r.Address}
	}
	for _, pair := range slices.Sorted(maps.Keys(wanted)) {
		cert, err := pki.LoadCertificate(pair + ".crt")
		if errors.Is(err, fs.ErrNotExist) ||
			(err == nil && time.Now().Before(cert.NotAfter) && !slices.ContainsFunc(wanted[pair], func(name string) bool { return cert.VerifyHostname(name) != nil })) {
			continue
		}
		if _, err := os.Stat(filepath.Join(filepath.Dir(pair), "ca.key")); err != nil {
			return fmt.Errorf("%s.crt is not valid for %s at %s, and no other can be issued (%w); provide one, or use the name and the address of the node that it is from", pair, r.Node, r.Address, err)
		}
		// The key goes first, since the next run sees only the certificate.
		for _, file := range []string{pair + ".key", pair + ".crt"} {
			if err := os.Rename(file, file+".before-restore"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	if err := r.canCertify(r.Address); err != nil {
		return err
	}
	return r.issueMissing(r.Address, moreNames...)
}

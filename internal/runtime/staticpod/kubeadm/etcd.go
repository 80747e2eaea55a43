package kubeadm

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// kubeadm has values of its own for these flags. An extraArg replaces one only by its exact name.
const (
	featureGates     = "feature-gates"
	corruptCheck     = "experimental-initial-corrupt-check"
	corruptCheckGate = "InitialCorruptCheck="
	progressInterval = "watch-progress-notify-interval"
)

// setEtcd writes an etcd that both this kubeadm and the next can start, since an upgrade reads
// what was written for the release before it.
func (c *Config) setEtcd(running *cluster.KubeadmSettings) error {
	kubeadm, runs, image := c.Version(), version.Of(running.Version), imageref.Parse(running.Image)
	var err error
	switch {
	case kubeadm.Starts(runs) && kubeadm.Next().Starts(runs):
		err = c.pin(image, runs)
	case runs.Minor > kubeadm.EtcdMinor():
		// kubeadm's upgrade passes by an etcd that is newer than its own.
		err = c.unpin()
	case runs.BelowFloor():
		// The next minor may harm this patch's data, while kubeadm rolls a failed start back.
		err = c.pin(image, runs)
	case kubeadm.Next().EtcdMinor() == runs.Minor+1:
		runs.Minor++
		err = c.unpin()
	default:
		// kubeadm's own version would skip a minor.
		runs = version.Path(runs, version.Version{Major: 3, Minor: runs.Minor + 2}, nil)[0]
		err = c.pin(image.At(runs.String()), runs)
	}
	if err != nil {
		return err
	}
	return c.setFlags(running, runs.Minor)
}

// pin sets what kubeadm can express, which is neither a digest nor a name other than etcd.
// Failing that, it gets the same version from the repository that it has.
func (c *Config) pin(image imageref.Image, runs version.Version) error {
	repository, isEtcd := strings.CutSuffix(image.Repository, "/etcd")
	if !isEtcd || !image.Version().Known() {
		if current := (imageref.Image{Tag: c.text("etcd", "local", imageTag)}); current.Version() != runs {
			return c.setImage(imageTag, current.At(runs.String()).Tag)
		}
		return nil
	}
	if repository != cmp.Or(c.text("etcd", "local", imageRepository), c.text(imageRepository), "registry.k8s.io") {
		if err := c.setImage(imageRepository, repository); err != nil {
			return err
		}
	}
	return c.setImage(imageTag, image.Tag)
}

func (c *Config) setImage(setting, value string) error {
	former := c.text("etcd", "local", setting)
	if former != value {
		c.displace(setting, former)
	}
	return unstructured.SetNestedField(c.fields, value, "etcd", "local", setting)
}

// unpin leaves the version to kubeadm, whose tags only its former repository is known to have.
func (c *Config) unpin() error {
	former, ours := c.settings[imageRepository]
	delete(c.settings, imageTag)
	delete(c.settings, imageRepository)
	unstructured.RemoveNestedField(c.fields, "etcd", "local", imageTag)
	if former != nil {
		return unstructured.SetNestedField(c.fields, *former, "etcd", "local", imageRepository)
	}
	if ours {
		unstructured.RemoveNestedField(c.fields, "etcd", "local", imageRepository)
	}
	return nil
}

func (c *Config) setFlags(running *cluster.KubeadmSettings, minor int) error {
	declared := map[string]string{}
	maps.Copy(declared, running.Flags)
	if !running.CanBootstrap {
		// kubeadm's upgrade would otherwise write manifests that can found a cluster again.
		declared["initial-cluster-state"] = "existing"
	}
	found := c.args(etcdArgs)
	args, displaced := etcdflags.Overlay(found, c.flags, declared, minor)

	// Any feature-gates replaces kubeadm's own, which turns the check on.
	onHost, _ := etcdflags.Overlay(running.NodeFlags, nil, nil, 5)
	if gates := args[featureGates]; gates != "" && !strings.Contains(gates, corruptCheckGate) && onHost[corruptCheck] != "" {
		declared[corruptCheck] = onHost[corruptCheck]
		args, displaced = etcdflags.Overlay(found, c.flags, declared, minor)
	}

	if kubeadm := c.Version(); kubeadm.WritesExperimentalFlags() && minor == 6 {
		spellAsExperimental(args, displaced, kubeadm.Next())
	}
	c.flags = displaced
	return c.setArgs(etcdArgs, args)
}

// spellAsExperimental is for etcd 3.6, which knows both spellings of kubeadm's flags, and exits
// if it is given both.
func spellAsExperimental(args map[string]string, displaced etcdflags.Displaced, next version.Kubeadm) {
	gates := strings.Split(args[featureGates], ",")
	if i := slices.IndexFunc(gates, func(gate string) bool { return strings.HasPrefix(gate, corruptCheckGate) }); i >= 0 {
		args[corruptCheck] = strings.TrimPrefix(gates[i], corruptCheckGate)
		// It stays even if it is empty, to replace the next kubeadm's.
		args[featureGates] = strings.Join(slices.Delete(gates, i, i+1), ",")
	}

	interval, set := args[progressInterval]
	delete(args, progressInterval)
	if _, planned := displaced[progressInterval]; set && next.WritesExperimentalFlags() {
		args["experimental-"+progressInterval] = interval
	} else if set && !planned {
		// No spelling suits both releases, so it waits in the record until after the upgrade.
		displaced[progressInterval] = &interval
	}
}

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

// kubeadm sets its own values for these flags. An entry in extraArgs replaces such a value only if it has exactly
// the same name.
const (
	featureGates     = "feature-gates"
	corruptCheck     = "experimental-initial-corrupt-check"
	corruptCheckGate = "InitialCorruptCheck="
	progressInterval = "watch-progress-notify-interval"
)

// setEtcd sets an image and flags that both this kubeadm and the next release can start, because a kubeadm upgrade
// reads the configuration that was written for the release before it.
func (c *Config) setEtcd(running *cluster.KubeadmSettings) error {
	kubeadm, runs, image := c.Version(), version.Of(running.Version), imageref.Parse(running.Image)
	var err error
	switch {
	case kubeadm.Starts(runs) && kubeadm.Next().Starts(runs):
		err = c.pin(image, runs)
	case runs.Minor > kubeadm.EtcdMinor():
		// kubeadm's upgrade skips an etcd that is newer than kubeadm's own.
		err = c.unpin()
	case runs.BelowFloor():
		// The next minor version may damage the data of this patch version. A pin is safer, because kubeadm rolls
		// back an etcd that fails to start.
		err = c.pin(image, runs)
	case kubeadm.Next().EtcdMinor() == runs.Minor+1:
		runs.Minor++
		err = c.unpin()
	default:
		// kubeadm's own etcd would skip a minor version, so the next version on the upgrade path is pinned.
		runs = version.Path(runs, version.Version{Major: 3, Minor: runs.Minor + 2}, nil)[0]
		err = c.pin(image.At(runs.String()), runs)
	}
	if err != nil {
		return err
	}
	return c.setFlags(running, runs.Minor)
}

// pin sets imageTag and imageRepository to the image. kubeadm can express neither a digest nor an image name other
// than etcd. If the image has another name, or no version in its tag, pin sets the same version in kubeadm's
// current repository.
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
		c.recordOriginal(setting, former)
	}
	return unstructured.SetNestedField(c.fields, value, "etcd", "local", setting)
}

// unpin lets kubeadm choose etcd's version. It also restores the original repository, which is the only repository
// that is known to have kubeadm's tags.
func (c *Config) unpin() error {
	former, recorded := c.settings[imageRepository]
	delete(c.settings, imageTag)
	delete(c.settings, imageRepository)
	unstructured.RemoveNestedField(c.fields, "etcd", "local", imageTag)
	if former != nil {
		return unstructured.SetNestedField(c.fields, *former, "etcd", "local", imageRepository)
	}
	if recorded {
		unstructured.RemoveNestedField(c.fields, "etcd", "local", imageRepository)
	}
	return nil
}

// setFlags writes the plan's flags to etcd's extraArgs, spelt for the given minor version of etcd.
func (c *Config) setFlags(running *cluster.KubeadmSettings, minor int) error {
	declared := map[string]string{}
	maps.Copy(declared, running.Flags)
	if !running.CanBootstrap {
		// Without this flag, kubeadm's upgrade would again write manifests that can bootstrap a new cluster.
		declared["initial-cluster-state"] = "existing"
	}
	found := c.args(etcdArgs)
	args, displaced := etcdflags.Overlay(found, c.flags, declared, minor)

	// Any feature-gates in extraArgs replaces kubeadm's value, which enables the corruption check. So the node's
	// setting for that check is added.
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

// spellAsExperimental gives flags the experimental spelling that kubeadm uses for its own values. etcd 3.6 knows
// both spellings, and exits if it is given both.
func spellAsExperimental(args map[string]string, displaced etcdflags.Displaced, next version.Kubeadm) {
	gates := strings.Split(args[featureGates], ",")
	if i := slices.IndexFunc(gates, func(gate string) bool { return strings.HasPrefix(gate, corruptCheckGate) }); i >= 0 {
		args[corruptCheck] = strings.TrimPrefix(gates[i], corruptCheckGate)
		// The flag stays even if it is empty, so that it replaces the value that the next kubeadm sets.
		args[featureGates] = strings.Join(slices.Delete(gates, i, i+1), ",")
	}

	interval, set := args[progressInterval]
	delete(args, progressInterval)
	if _, planned := displaced[progressInterval]; set && next.WritesExperimentalFlags() {
		args["experimental-"+progressInterval] = interval
	} else if set && !planned {
		// No spelling works with both releases of kubeadm, so the value is recorded, and restored after the
		// upgrade.
		displaced[progressInterval] = &interval
	}
}

package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// The standby is a copy of the agent that runs as a static pod. After a reboot with no API server, the kubelet
// starts only static pods. The standby also outlasts the agent on a node that has left.
//
// A static pod has no pull secret, and a kubelet may deny it an image that another pod pulled with a secret.
// So the standby can also borrow etcd's image, and run the agent's binary from the state directory.

const (
	standbyName      = ownPrefix + "standby"
	standbyContainer = "standby"
	// standbyStartsWithin is many times what the kubelet needs for an image that it has.
	standbyStartsWithin = 30 * time.Second
)

// standbyState is what the agent knows of its standby.
type standbyState struct {
	// etcdImage runs etcdBinary. If holdsImage is set, a rollback needs that image, and the
	// standby keeps it in use, so that the kubelet does not delete it.
	etcdImage, etcdBinary string
	holdsImage            bool
	// useOtherImage is true if the standby is to run from the image, the agent's or etcd's, that is less likely to
	// work.
	useOtherImage bool

	// token identifies the current standby, which locks a file of that name while it runs. It is empty if there is
	// no standby.
	token string
	// copied is true once the state directory has this agent's binary.
	copied bool
	// missingSince is zero while the standby runs.
	missingSince time.Time
	// failures says why the standby has not started, keyed by whether it borrowed etcd's image.
	failures map[bool]string
}

func (o Options) standbyDir() string { return filepath.Join(o.StateDir, "standby") }

// reconcileStandby writes or removes the standby's manifest. A managed node always has a standby, since a
// recovery must be able to stop the node after a reboot.
func (a *agent) reconcileStandby(ctx context.Context, observed *observation, spec *v1.EtcdMemberSpec, noEtcdMember bool) {
	p := &a.standby
	if a.journal.Step != nil || (noEtcdMember && a.link.syncedAt.Load() == nil) {
		return
	}
	inRollout := observed.etcd != nil && (spec.Baseline != nil || slices.ContainsFunc(slices.Collect(maps.Values(a.preflights)), (*preflight).hasPod))
	// A join's preflight pod is no rollout. Restarting the standby for it would drop the bridge's connections.
	inRollout = inRollout && a.rejoinedCluster() == ""
	if !inRollout && p.holdsImage && len(spec.Checks) > 0 {
		// The restart is over, and the planner has yet to say whether the rollout is.
		return
	}
	a.noteEtcdImage(observed, spec.Baseline)
	p.holdsImage = inRollout

	in := spec.Instruction
	restartsAPIServer := in != nil && in.Task == v1.TaskRestartAPIServer && in.Sequence > a.journal.Sequence
	// The controller deletes the EtcdMember of a node that has left. A recovery may have undone its creation too.
	belongs := a.journal.Managed && (!noEtcdMember || observed.etcd != nil || a.rejoinedCluster() != "")
	if !inRollout && !restartsAPIServer && !belongs && !a.hasCopiesToExpire() {
		a.removeStandby()
		return
	}

	switch {
	case a.standbyRuns():
		p.missingSince, p.failures = time.Time{}, nil
	case p.missingSince.IsZero():
		p.missingSince = time.Now()
	case time.Since(p.missingSince) > standbyStartsWithin:
		a.standbyHasFailed(a.whyNoStandby(ctx))
	}
	if err := a.writeStandby(); err != nil {
		a.standbyHasFailed(err.Error())
	}
}

func (a *agent) noteEtcdImage(observed *observation, baseline *v1.MemberConfig) {
	etcd := observed.etcd
	if etcd == nil && a.journal.Former != nil {
		etcd, _ = a.journal.Former.parse(manifest.Etcd) // it was parsed before it was moved
	}
	if etcd == nil {
		if a.joinDefaults != nil {
			a.standby.etcdImage = a.joinDefaults.Image
		}
		return
	}
	a.standby.etcdImage, a.standby.etcdBinary = etcd.Container.Image, etcd.Binary
	if baseline != nil && !baseline.Legacy {
		a.standby.etcdImage = a.imageFor(*baseline, etcd)
	}
}

func (a *agent) standbyBorrowsImage() bool {
	own := a.link.ownPod.Load()
	return a.standby.etcdImage != "" && (own != nil && len(own.Spec.ImagePullSecrets) > 0) != a.standby.useOtherImage
}

// standbyHasFailed records a failed start, and switches to the other image. It keeps the first cause for each
// image, since the kubelet describes one failure in several ways.
func (a *agent) standbyHasFailed(why string) {
	p, borrowed := &a.standby, a.standbyBorrowsImage()
	if p.failures == nil {
		p.failures = map[bool]string{}
	}
	if p.failures[borrowed] == "" {
		a.Log.Error(errors.New(why), "the standby has not started", "inEtcdsImage", borrowed)
		p.failures[borrowed] = logs.PlainText(why)
	}
	p.useOtherImage, p.missingSince = !p.useOtherImage, time.Now()
}

func (a *agent) whyNoStandby(ctx context.Context) string {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: standbyName}}
	mirror, err := a.link.pod(ctx, a.mirrorName(standbyName))
	if err != nil {
		return cmp.Or(a.latestRun(pod, standbyContainer).terminationMessage(), "its pod cannot be read: "+err.Error())
	}
	for _, container := range slices.Concat(mirror.Status.InitContainerStatuses, mirror.Status.ContainerStatuses) {
		end := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
		if end != nil && end.ExitCode != 0 {
			return cmp.Or(end.Message, a.latestRun(pod, container.Name).terminationMessage(), end.Reason)
		}
	}
	return cmp.Or(kube.WhyPending(mirror, time.Now()), mirror.Status.Message, "the kubelet has not started the pod")
}

// standbyStatus says why the standby is not running. It returns nil if the standby runs or is not needed.
func (a *agent) standbyStatus() *v1.NoStandby {
	const what = "the static pod " + standbyName + ", which stands in for the agent after a reboot,"
	switch p := a.standby; {
	case p.missingSince.IsZero() || a.standbyRuns():
		return nil
	case p.etcdImage == "" && len(p.failures) > 0:
		return &v1.NoStandby{Error: fmt.Sprintf("%s does not start from the agent's image (%s)", what, p.failures[false])}
	case len(p.failures) < 2:
		return &v1.NoStandby{}
	default:
		return &v1.NoStandby{Error: fmt.Sprintf("%s starts neither from the agent's image (%s) nor from etcd's (%s)", what, p.failures[false], p.failures[true])}
	}
}

// awaitStandby returns an error until the standby runs. It is for a step that the planner starts without
// waiting for the standby.
func (a *agent) awaitStandby() error {
	if a.standbyRuns() {
		return nil
	}
	if missing := a.standbyStatus(); missing != nil && missing.Error != "" {
		return errors.New(missing.Error)
	}
	return runner.ErrPending
}

// standbyRuns reports whether the standby holds its lock. A log would not prove that it runs, since the log
// may be from an earlier pod or a failed start.
func (a *agent) standbyRuns() bool {
	if a.standby.token == "" {
		return a.standsIn
	}
	unlock, err := fsutil.TryLock(filepath.Join(a.standbyDir(), a.standby.token), syscall.LOCK_EX)
	if unlock != nil {
		unlock()
	}
	return unlock == nil && err == nil
}

// writeStandby writes the standby's manifest, unless it is already up to date.
func (a *agent) writeStandby() error {
	own := a.link.ownPod.Load()
	if own == nil {
		return errors.New("the agent has not yet read its own pod")
	}
	spec := a.standbySpec(own)
	token := fmt.Sprintf("%.8x", sha256.Sum256([]byte(own.Spec.Containers[0].Image+spec.String())))
	if _, err := os.Stat(a.manifestPath(standbyName + ".yaml")); err == nil && token == a.standby.token {
		return nil
	}

	container := &spec.Containers[0]
	container.Args = append(container.Args, "--pod="+token)
	if err := errors.Join(os.MkdirAll(a.standbyDir(), 0o700), os.WriteFile(filepath.Join(a.standbyDir(), token), nil, private)); err != nil {
		return err
	}
	if len(container.Command) > 0 && !a.standby.copied {
		if err := copyProgram(a.program, container.Command[0]); err != nil {
			return fmt.Errorf("copying the agent's binary: %w", err)
		}
		a.standby.copied = true
	}
	if err := a.writeOwnPod(standbyName, spec); err != nil {
		return err
	}
	a.standby.token, a.standby.missingSince = token, time.Now()
	return nil
}

func (a *agent) standbySpec(own *corev1.Pod) corev1.PodSpec {
	agent := own.Spec.Containers[0]
	onHost := slices.DeleteFunc(slices.Clone(own.Spec.Volumes), func(v corev1.Volume) bool { return v.HostPath == nil })
	container := corev1.Container{
		Name: standbyContainer, Image: agent.Image, ImagePullPolicy: corev1.PullIfNotPresent, SecurityContext: agent.SecurityContext,
		Args: []string{
			"agent", "--standby", "--node=" + a.Node, "--address=" + a.Address, "--namespace=" + a.Namespace,
			"--manifests-dir=" + a.ManifestsDir, "--pki-dir=" + a.PKIDir, "--data-dir=" + a.DataDir,
			"--state-dir=" + a.StateDir, "--pod-logs-dir=" + a.PodLogsDir, fmt.Sprint("--peer-port=", a.PeerPort),
		},
		VolumeMounts: slices.DeleteFunc(slices.Clone(agent.VolumeMounts), func(mount corev1.VolumeMount) bool {
			return !slices.ContainsFunc(onHost, func(v corev1.Volume) bool { return v.Name == mount.Name })
		}),
	}
	for i, file := range a.rotation.mounts {
		name := fmt.Sprint("api-server-pair-", i)
		onHost = append(onHost, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: file, Type: new(corev1.HostPathFile)}}})
		// The agent may mount the certificate too, to read its expiry.
		others := slices.DeleteFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.MountPath == file })
		container.VolumeMounts = slices.Concat(others, []corev1.VolumeMount{{Name: name, MountPath: file}})
	}
	spec := corev1.PodSpec{Volumes: onHost, SecurityContext: own.Spec.SecurityContext, PriorityClassName: own.Spec.PriorityClassName, Priority: own.Spec.Priority}
	switch p := a.standby; {
	case a.standbyBorrowsImage():
		container.Image, container.Command = p.etcdImage, []string{filepath.Join(a.standbyDir(), "etcdplan-controller")}
	case p.holdsImage:
		// Even under disk pressure, the kubelet keeps the containers of a pod that still runs.
		spec.InitContainers = []corev1.Container{{
			Name: "keep-image", Image: p.etcdImage, ImagePullPolicy: corev1.PullIfNotPresent,
			Command: append([]string{p.etcdBinary}, runner.PreflightArgs(nil)...), SecurityContext: kube.RestrictedContainer(),
		}}
	}
	spec.Containers = []corev1.Container{container}
	return spec
}

func copyProgram(from, to string) error {
	program, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	info, err := program.Stat()
	if err != nil {
		return err
	}
	staged := fsutil.StagingPath(to)
	if err := errors.Join(os.RemoveAll(staged), fsutil.NeedRoomFor("it", filepath.Dir(to), info.Size())); err != nil {
		return err
	}
	if err := fsutil.WriteFile(staged, program); err != nil {
		return err
	}
	return errors.Join(os.Chmod(staged, 0o700), os.Rename(staged, to), fsutil.Sync(filepath.Dir(to)), fsutil.Sync(filepath.Dir(filepath.Dir(to))))
}

// writeOwnPod writes the manifest of a standby or a preflight. The pod uses the host's network, so that it
// needs no network plugin.
func (a *agent) writeOwnPod(name string, spec corev1.PodSpec) error {
	spec.HostNetwork, spec.TerminationGracePeriodSeconds = true, new(int64(2))
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	content, err := yaml.Marshal(corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: a.Namespace, Labels: map[string]string{"app.kubernetes.io/managed-by": "etcdplan"}},
		Spec:       spec,
	})
	if err != nil {
		return err
	}
	return fsutil.WriteAtomically(a.manifestPath(name+".yaml"), content, private)
}

func (a *agent) removeStandby() {
	a.standby = standbyState{etcdImage: a.standby.etcdImage, etcdBinary: a.standby.etcdBinary, useOtherImage: a.standby.useOtherImage}
	if err := errors.Join(fsutil.RemoveDurably(a.manifestPath(standbyName+".yaml")), os.RemoveAll(a.standbyDir())); err != nil {
		a.Log.Error(err, "could not remove the standby")
	}
}

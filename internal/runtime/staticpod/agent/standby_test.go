package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

const adoptedImage = "mirror.example.com/etcd:3.6.5-1"

func (h *host) writtenStandby() corev1.PodSpec {
	h.t.Helper()
	pod, err := manifest.Parse([]byte(h.manifest(standbyName + ".yaml")))
	h.must(err)
	return pod.Spec
}

// startStandby takes the standby's lock, as the standby does when the kubelet starts it.
func (h *host) startStandby() (stop func()) {
	args := h.writtenStandby().Containers[0].Args
	options := h.Options
	options.Pod = strings.TrimPrefix(args[len(args)-1], "--pod=")
	stop = newAgent(options, nil).showItRuns()
	h.t.Cleanup(stop)
	return stop
}

func (h *host) useSmallProgram() {
	h.program = filepath.Join(h.t.TempDir(), "agent")
	h.write(h.program, "the agent")
}

func TestAStandbyCountsOnlyWhileItRuns(t *testing.T) {
	h := newHost(t)
	spec := v1.EtcdMemberSpec{}
	h.write(filepath.Join(h.PodLogsDir, h.Namespace+"_"+standbyName+"-n1_uid", standbyContainer, "0.log"), "")
	expect(t, "with only a log", h.report(spec).NoStandby, &v1.NoStandby{})
	stop := h.startStandby()
	expect(t, "while it runs", h.report(spec).NoStandby, nil)
	stop()
	expect(t, "once it has ended", h.report(spec).NoStandby, &v1.NoStandby{})
}

func TestWithAPullSecretTheStandbyBorrowsEtcdsImage(t *testing.T) {
	h := newHost(t)
	h.useSmallProgram()
	h.link.ownPod.Load().Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
	h.preflight(config("3.7.4"))

	container := h.writtenStandby().Containers[0]
	expect(t, "the image", container.Image, adoptedImage)
	program, err := os.ReadFile(container.Command[0])
	h.must(err)
	expect(t, "the program", string(program), "the agent")

	h.report(v1.EtcdMemberSpec{Released: true})
	_, err = os.Stat(container.Command[0])
	expect(t, "the copy is gone", os.IsNotExist(err), true)
}

func TestAStandbyThatStartsInNeitherWayIsReported(t *testing.T) {
	h := newHost(t)
	h.useSmallProgram()
	spec := v1.EtcdMemberSpec{Checks: []v1.MemberConfig{config("3.7.4")}}
	mirror := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, Name: h.mirrorName(standbyName)}}
	mirror.Spec.Containers = []corev1.Container{{Name: standbyContainer, Image: "controller"}}
	h.link.client = must.Have(client.NewWithWatch(kubeserver.Start(t, t.TempDir()).Config, client.Options{}))(t)
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: h.Namespace}}, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, Name: "default"}}, mirror,
	} {
		h.must(h.link.client.Create(t.Context(), object))
	}
	failWith := func(state corev1.ContainerState) *v1.NoStandby {
		mirror.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: standbyContainer, Image: "controller", State: state}}
		h.must(h.link.client.Status().Update(t.Context(), mirror))
		h.standby.missingSince = time.Now().Add(-2 * standbyStartsWithin)
		return h.report(spec).NoStandby
	}

	h.report(spec)
	expect(t, "the first image", h.writtenStandby().Containers[0].Image, "controller")
	expect(t, "after one way", failWith(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}), &v1.NoStandby{})
	expect(t, "the second image", h.writtenStandby().Containers[0].Image, adoptedImage)
	missing := failWith(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 128, Message: "exec: permission denied"}})
	expectText(t, missing.Error, "the image controller cannot be pulled", "exec: permission denied")
	expectText(t, h.awaitStandby().Error(), "after a reboot")

	h.startStandby()
	expect(t, "once it runs", h.report(spec).NoStandby, nil)
}

func TestTheOldImageIsInUseUntilTheRolloutEnds(t *testing.T) {
	h := newHost(t)
	baseline, next := config("3.6.5"), config("3.7.4")
	expectHeld := func(when string, spec v1.EtcdMemberSpec) {
		t.Helper()
		h.report(spec)
		expect(t, "the image held "+when, h.writtenStandby().InitContainers[0].Image, adoptedImage)
	}
	// The agent would have learned these images from a serving etcd.
	h.journal.Member.AdoptedImage, h.journal.Member.Images = adoptedImage, map[string]string{"3.6.5": adoptedImage}

	h.restart(next)
	expectHeld("in the step", v1.EtcdMemberSpec{})
	h.end(h.journal.Step)
	expectHeld("before the planner has heard of its end", v1.EtcdMemberSpec{Checks: []v1.MemberConfig{next}})
	expectHeld("while others restart", v1.EtcdMemberSpec{Baseline: &baseline})
	h.boot(h.Options)
	expectHeld("after a reboot", v1.EtcdMemberSpec{Baseline: &baseline})

	h.report(v1.EtcdMemberSpec{})
	expect(t, "the files afterwards", h.files(), []string{etcdFile})
	expect(t, "the containers that hold an image afterwards", len(h.writtenStandby().InitContainers), 0)
}

func TestEveryManagedNodeHasAStandby(t *testing.T) {
	h := newHost(t)
	h.tick(t.Context(), nil)
	expect(t, "before any plan", h.hasStandby(), false)
	h.report(v1.EtcdMemberSpec{})
	expect(t, "at rest", h.hasStandby(), true)
	expect(t, "etcd's manifest", h.manifest(etcdFile), h.original)
	h.tick(t.Context(), nil)
	expect(t, "once the EtcdMember is deleted", h.hasStandby(), true)

	// After a reboot with no quorum, the standby may be alone for any length of time.
	h.journal.AloneSince = time.Now().Add(-2 * retention.Age)
	h.must(h.journal.save())
	standby := newAgent(h.Options, nil)
	t.Cleanup(standby.close)
	h.must(standby.standIn(t.Context()))
	expect(t, "in a long outage", h.hasStandby(), true)
	h.must(os.Remove(h.journal.path))
	h.must(standby.standIn(t.Context()))
	expect(t, "once the journal is lost", h.hasStandby(), true)

	h.report(v1.EtcdMemberSpec{Released: true})
	expect(t, "once released", h.hasStandby(), false)
}

func TestANodeThatHasLeftLosesItsStandby(t *testing.T) {
	h := newBlankHost(t)
	h.report(v1.EtcdMemberSpec{})
	expect(t, "as a spare", h.hasStandby(), true)
	h.tick(t.Context(), nil)
	expect(t, "once its EtcdMember is gone", h.hasStandby(), false)
}

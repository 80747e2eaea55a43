// Package job runs the snapshot commands as Jobs, in a plan's namespace.
//
// The controller never handles a database or a bucket's keys. A Job has no token for the Kubernetes API, and only
// the Secrets and the volume that it is given.
package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
)

const (
	// toolsDir is where a Job in another image finds the controller's program.
	toolsDir = "/etcdplan-tools"
	// startsWithin is how long a Job may take to start. Then the Job fails, so that the next attempt uses the
	// current plan.
	startsWithin = 3 * time.Minute
	endsWithin   = 2 * time.Hour
	// keptFor is how long a finished Job stays, in case the controller died before it could delete the Job.
	keptFor = time.Hour
)

// ExitTooNew is the exit code of `snapshot readable` if the data is too new for the version that was to run
// on it. The command's result is then the data's version.
const ExitTooNew = 3

// Job is one run of `etcdplan-controller snapshot`.
type Job struct {
	// Meta has the Job's name, and the labels that show which cluster the Job belongs to.
	Meta metav1.ObjectMeta
	// Args are the arguments after "snapshot". The arguments for Bucket are added automatically.
	Args   []string
	Bucket *v1.Bucket
	// Restores is true if the command reads from Bucket. It then gets the age identities and the point to restore.
	// A command that writes to Bucket gets only the recipients.
	Restores bool
	// Guest, if set, runs the command in an image other than the controller's.
	Guest *Guest
	// Pod has the placement, the user and the volumes.
	Pod    corev1.PodSpec
	Mounts []corev1.VolumeMount
	// Memory is the memory limit. The default is 128Mi.
	Memory string
	// MemoryRequest replaces the default request of 64Mi.
	MemoryRequest string
	// Admitted are resources that the namespace is known to accept. They are used if the namespace rejects
	// the default resources.
	Admitted *corev1.ResourceRequirements
}

// Guest is an image in which the controller's program runs. An init container copies the program into a volume.
type Guest struct {
	Image      string
	PullPolicy corev1.PullPolicy
	// Volume receives the program.
	Volume corev1.VolumeSource
	// WorkingDir is the command's working directory. Unless a volume is mounted there, it is in the container's own
	// file system, which is then writable.
	WorkingDir string
}

// Progress is the state of a Job. It is the zero value while the Job runs, and otherwise one of its texts is set.
type Progress struct {
	Location, Waiting, Failure string
	// Interrupted is true if the Failure is that the pod was taken away, as by a drain.
	Interrupted bool
	// Unschedulable is true if what is Waiting is that no node can take the pod.
	Unschedulable bool
}

// Runner starts, follows and removes Jobs. It is safe for concurrent use.
type Runner struct {
	Client client.Client
	// Image returns the controller's own image.
	Image func(context.Context) (string, error)
}

// Container returns a container that runs a snapshot command. The command leaves its result as the
// termination message.
func Container(image, memory string, args ...string) corev1.Container {
	escaped := []string{"snapshot"}
	for _, arg := range append(args, "--result-file="+corev1.TerminationMessagePathDefault) {
		escaped = append(escaped, kube.Literal(arg))
	}
	limit := resource.MustParse(cmp.Or(memory, "128Mi"))
	return corev1.Container{
		Name: "snapshot", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Args: escaped,
		Env: []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: fmt.Sprint(limit.Value() / 2)}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: limit},
		},
		SecurityContext: kube.RestrictedContainer(),
	}
}

// Follow returns the Job's progress, and starts the Job if it does not exist. It never waits for the Job.
func (r Runner) Follow(ctx context.Context, wanted Job) (Progress, error) {
	var found batchv1.Job
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: wanted.Meta.Namespace, Name: wanted.Meta.Name}, &found)
	switch {
	case apierrors.IsNotFound(err):
		return r.start(ctx, wanted)
	case err != nil:
		return Progress{}, err
	case !isOwned(&found, wanted.Meta):
		return Progress{Failure: fmt.Sprintf("a Job named %s exists, and does not belong to this plan; delete the Job", found.Name)}, nil
	}

	var pods corev1.PodList
	err = r.Client.List(ctx, &pods, client.InNamespace(found.Namespace), client.MatchingLabels{batchv1.ControllerUidLabel: string(found.UID)})
	if err != nil {
		return Progress{}, err
	}
	return progressOf(&found, pods.Items, time.Now()), nil
}

func isOwned(found *batchv1.Job, meta metav1.ObjectMeta) bool {
	return found.Labels[v1.ClusterLabel] == meta.Labels[v1.ClusterLabel]
}

func progressOf(job *batchv1.Job, pods []corev1.Pod, now time.Time) Progress {
	started, waiting := false, ""
	lost := false
	for _, pod := range pods {
		lost = pod.DeletionTimestamp != nil
		started, waiting = pod.Status.Phase != corev1.PodPending, logs.PlainText(kube.WhyPending(&pod, now))
		for _, container := range pod.Status.InitContainerStatuses {
			if end := container.State.Terminated; end != nil && end.ExitCode != 0 {
				return Progress{Failure: failureOf(&pod, end), Interrupted: lost}
			}
		}
		for _, container := range pod.Status.ContainerStatuses {
			switch end := container.State.Terminated; {
			case end == nil:
			case end.ExitCode == 0 && end.Message != "":
				return Progress{Location: end.Message}
			default:
				return Progress{Failure: failureOf(&pod, end), Interrupted: lost}
			}
		}
		if pod.Status.Phase == corev1.PodFailed && pod.Status.Message != "" {
			return Progress{Failure: failureOf(&pod, &corev1.ContainerStateTerminated{}), Interrupted: lost}
		}
	}

	ended := slices.IndexFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget || (c.Type == batchv1.JobComplete && len(pods) == 0))
	})
	switch {
	case lost:
		// On a dead node, a deleted pod never ends, and so its Job would never end.
		return Progress{Failure: "its pod was evicted or deleted", Interrupted: true}
	case ended >= 0:
		return Progress{Failure: "its Job ended with no result: " + logs.PlainText(job.Status.Conditions[ended].Message), Interrupted: len(pods) == 0}
	case !started && now.Sub(job.CreationTimestamp.Time) > startsWithin:
		return Progress{Failure: cmp.Or(waiting, "its Job could not create a pod; see the namespace's Events, quotas and policies")}
	default:
		return Progress{Waiting: waiting, Unschedulable: waiting != "" && pods[len(pods)-1].Spec.NodeName == ""}
	}
}

// failureOf says why a container has ended. If the kubelet has evicted or rejected the pod, only the pod's own message
// has the cause.
func failureOf(pod *corev1.Pod, end *corev1.ContainerStateTerminated) string {
	return logs.PlainText(cmp.Or(pod.Status.Message, end.Message, fmt.Sprintf("its Job ended with exit code %d (%s)", end.ExitCode, end.Reason)))
}

// podTemplate returns the Job's pod. image is the controller's.
func (j Job) podTemplate(image string) corev1.PodTemplateSpec {
	pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: maps.Clone(j.Meta.Labels), Annotations: j.Meta.Annotations}, Spec: *j.Pod.DeepCopy()}
	pod.Spec.RestartPolicy, pod.Spec.AutomountServiceAccountToken, pod.Spec.EnableServiceLinks = corev1.RestartPolicyNever, new(false), new(false)
	container := Container(image, j.Memory, j.Args...)
	container.VolumeMounts = slices.Clone(j.Mounts)
	if j.MemoryRequest != "" {
		container.Resources.Requests[corev1.ResourceMemory] = resource.MustParse(j.MemoryRequest)
	}
	if guest := j.Guest; guest != nil {
		program, mount := path.Join(toolsDir, "etcdplan-controller"), corev1.VolumeMount{Name: "tools", MountPath: toolsDir}
		install := Container(image, "", "install", "--to="+program)
		install.Name, install.VolumeMounts = "install", []corev1.VolumeMount{mount}
		pod.Spec.InitContainers = []corev1.Container{install}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: guest.Volume})

		mount.ReadOnly = true
		container.Image, container.ImagePullPolicy = guest.Image, cmp.Or(guest.PullPolicy, corev1.PullIfNotPresent)
		container.Command, container.WorkingDir, container.VolumeMounts = []string{program}, guest.WorkingDir, append(container.VolumeMounts, mount)
		*container.SecurityContext.ReadOnlyRootFilesystem = slices.ContainsFunc(j.Mounts, func(m corev1.VolumeMount) bool { return m.MountPath == guest.WorkingDir })
	}
	pod.Spec.Containers = []corev1.Container{container}
	if j.Bucket != nil {
		GiveAccess(&pod, *j.Bucket)
		giveLocation(&pod, *j.Bucket, j.Restores)
	}
	return pod
}

func (r Runner) start(ctx context.Context, wanted Job) (Progress, error) {
	image, err := r.Image(ctx)
	if err != nil {
		return Progress{}, err
	}
	if wanted.Bucket != nil {
		if problem, err := r.checkBucket(ctx, wanted); problem != "" || err != nil {
			return Progress{Failure: problem}, err
		}
	}
	pod := wanted.podTemplate(image)

	// The pod is first created as a dry run, because the Job controller would report only in Events that a
	// quota or a policy rejects the pod.
	try := func() error {
		return r.Client.Create(ctx, &corev1.Pod{ObjectMeta: *wanted.Meta.DeepCopy(), Spec: *pod.Spec.DeepCopy()}, client.DryRunAll)
	}
	if err = try(); apierrors.IsForbidden(err) && wanted.Admitted != nil {
		pod.Spec.Containers[0].Resources = *wanted.Admitted
		for i := range pod.Spec.InitContainers {
			pod.Spec.InitContainers[i].Resources = *wanted.Admitted
		}
		err = try()
	}
	if client.IgnoreAlreadyExists(err) == nil {
		err = r.Client.Create(ctx, &batchv1.Job{ObjectMeta: wanted.Meta, Spec: batchv1.JobSpec{
			// The planner decides when to try again.
			BackoffLimit: new(int32(0)), ActiveDeadlineSeconds: new(int64(endsWithin.Seconds())), TTLSecondsAfterFinished: new(int32(keptFor.Seconds())),
			Template: pod,
		}})
	}
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return Progress{Failure: logs.PlainText(err.Error())}, nil
	}
	return Progress{}, client.IgnoreAlreadyExists(err)
}

// Remove deletes a Job and its pod, if the Job belongs to the cluster.
func (r Runner) Remove(ctx context.Context, meta metav1.ObjectMeta) error {
	var found batchv1.Job
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: meta.Namespace, Name: meta.Name}, &found)
	if err == nil && isOwned(&found, meta) {
		err = r.Client.Delete(ctx, &found, client.PropagationPolicy(metav1.DeletePropagationBackground), client.Preconditions{UID: &found.UID})
	}
	return client.IgnoreNotFound(err)
}

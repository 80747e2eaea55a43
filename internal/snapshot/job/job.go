// Package job runs the snapshot commands as Jobs, in a plan's namespace.
//
// The controller never handles a database or a bucket's keys. A Job has no service account token, and only
// the Secrets and the volume that it is given.
package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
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
	credentialsDir = "/etc/etcdplan/bucket"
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
	// Pod has the placement, the user and the volumes.
	Pod    corev1.PodSpec
	Mounts []corev1.VolumeMount
	// Memory is the memory limit. The default is 128Mi.
	Memory string
	// Admitted are resources that the namespace is known to accept. They are used if the namespace rejects
	// the default resources.
	Admitted *corev1.ResourceRequirements
}

// Progress is the state of a Job. It is the zero value while the Job runs, and otherwise one of its fields is
// set.
type Progress struct{ Location, Waiting, Failure string }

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
		for _, container := range pod.Status.ContainerStatuses {
			switch end := container.State.Terminated; {
			case end == nil:
			case end.ExitCode == 0 && end.Message != "":
				return Progress{Location: end.Message}
			default:
				return Progress{Failure: logs.PlainText(cmp.Or(end.Message, fmt.Sprintf("its Job ended with exit code %d (%s)", end.ExitCode, end.Reason)))}
			}
		}
	}

	ended := slices.IndexFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget || (c.Type == batchv1.JobComplete && len(pods) == 0))
	})
	switch {
	case lost:
		// On a dead node, a deleted pod never ends, and so its Job would never end.
		return Progress{Failure: "its pod was evicted or deleted"}
	case ended >= 0:
		return Progress{Failure: "its Job ended with no result: " + logs.PlainText(job.Status.Conditions[ended].Message)}
	case !started && now.Sub(job.CreationTimestamp.Time) > startsWithin:
		return Progress{Failure: cmp.Or(waiting, "its Job could not create a pod; see the namespace's Events, quotas and policies")}
	default:
		return Progress{Waiting: waiting}
	}
}

func (r Runner) start(ctx context.Context, wanted Job) (Progress, error) {
	image, err := r.Image(ctx)
	if err != nil {
		return Progress{}, err
	}
	pod, args, mounts := *wanted.Pod.DeepCopy(), wanted.Args, wanted.Mounts
	if bucket := wanted.Bucket; bucket != nil {
		// The kubelet would wait for ever for a missing Secret. Only the Secret's metadata is read.
		secret := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
		if err := r.Client.Get(ctx, client.ObjectKey{Namespace: wanted.Meta.Namespace, Name: bucket.SecretRef.Name}, secret); apierrors.IsNotFound(err) {
			return Progress{Failure: fmt.Sprintf("there is no Secret %s in the namespace %s; create it, or correct secretRef", bucket.SecretRef.Name, wanted.Meta.Namespace)}, nil
		} else if err != nil {
			return Progress{}, err
		}
		args = append(slices.Clone(args), "--url="+bucket.URL, "--credentials-dir="+credentialsDir)
		mounts = append(slices.Clone(mounts), corev1.VolumeMount{Name: "bucket", MountPath: credentialsDir, ReadOnly: true})
		pod.Volumes = append(pod.Volumes, kube.SecretVolume("bucket", bucket.SecretRef.Name))
	}
	container := Container(image, wanted.Memory, args...)
	container.VolumeMounts = mounts
	pod.Containers, pod.RestartPolicy = []corev1.Container{container}, corev1.RestartPolicyNever
	pod.AutomountServiceAccountToken, pod.EnableServiceLinks = new(false), new(false)

	meta := metav1.ObjectMeta{Labels: maps.Clone(wanted.Meta.Labels), Annotations: wanted.Meta.Annotations}

	// The pod is first created as a dry run, because the Job controller would report only in Events that a
	// quota or a policy rejects the pod.
	try := func() error {
		return r.Client.Create(ctx, &corev1.Pod{ObjectMeta: *wanted.Meta.DeepCopy(), Spec: *pod.DeepCopy()}, client.DryRunAll)
	}
	if err = try(); apierrors.IsForbidden(err) && wanted.Admitted != nil {
		pod.Containers[0].Resources = *wanted.Admitted
		err = try()
	}
	if client.IgnoreAlreadyExists(err) == nil {
		err = r.Client.Create(ctx, &batchv1.Job{ObjectMeta: wanted.Meta, Spec: batchv1.JobSpec{
			// The planner decides when to try again.
			BackoffLimit: new(int32(0)), ActiveDeadlineSeconds: new(int64(endsWithin.Seconds())), TTLSecondsAfterFinished: new(int32(keptFor.Seconds())),
			Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: pod},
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

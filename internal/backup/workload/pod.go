package workload

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
)

// refreshedAnnotation is on the worker's pod. Any change to a pod makes the kubelet refresh the pod's volumes at once,
// and not only within a minute or two.
const refreshedAnnotation = "etcdplan.dev/refreshed-at"

// generatedName matches the start of the API server's rejection of a pod, whose name differs with each attempt.
var generatedName = regexp.MustCompile(`^pods? "[^"]*" is forbidden: `)

// workerState is what a keeper knows about the worker of one bucket.
type workerState struct {
	// bucket is the bucketDigest that a report must have.
	bucket string
	// pod is the Deployment's current pod, or nil.
	pod *corev1.Pod
	// report is the latest report. config is the digest of the configuration that the worker had then.
	report *cluster.WorkerReport
	config string
	// heardAt is the time of the latest report, or of the latest reason to expect a new start.
	heardAt time.Time
	// silent is true if the latest poll got no answer.
	silent bool
	// secretVersion is the version of the bucket's Secret that the pod is known to have.
	secretVersion *string
}

// findWorker finds the worker's pod, and says why it cannot run, if that is already certain.
func (k *keeper) findWorker(ctx context.Context, deployment *appsv1.Deployment) (problem string, err error) {
	var pods corev1.PodList
	if err := k.api.List(ctx, &pods, client.InNamespace(k.key.Namespace), client.MatchingLabels(k.selector(roleWorker))); err != nil {
		return "", err
	}
	current := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !k.owns(deployment) || pod.Annotations[madeFrom] != deployment.Annotations[madeFrom]
	})
	if len(current) == 0 {
		k.worker.pod = nil
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				return "a quota or a policy of the namespace rejects the backup worker's pod: " + logs.PlainText(generatedName.ReplaceAllString(condition.Message, "")), nil
			}
		}
		return "", nil
	}

	// A pod that the kubelet has evicted stays beside its replacement.
	live := slices.DeleteFunc(slices.Clone(current), func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	if len(live) > 0 {
		current = live
	}
	pod := slices.MaxFunc(current, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	k.worker.pod = &pod
	if why := kube.WhyPending(&pod, time.Now()); why != "" {
		return "the backup worker cannot start: " + logs.PlainText(why), nil
	}
	if why := whyCrashing(&pod, time.Now()); why != "" {
		return fmt.Sprintf("the backup worker keeps ending (%s); see the log of the Deployment %s", why, deployment.Name), nil
	}
	return "", nil
}

// whyCrashing says how the worker last ended, if it has ended more than once, and has not run for long since.
func whyCrashing(pod *corev1.Pod, now time.Time) string {
	for _, container := range pod.Status.ContainerStatuses {
		end, running := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated), container.State.Running
		if container.Name == containerName && end != nil && container.RestartCount >= 2 && (running == nil || now.Sub(running.StartedAt.Time) < patience) {
			return fmt.Sprintf("exit code %d, %s", end.ExitCode, logs.PlainText(end.Reason))
		}
	}
	return ""
}

// whySilent says why a worker that should have started by now does not report.
func (w *workerState) whySilent(deployment string) string {
	switch pod := w.pod; {
	case pod == nil:
		return fmt.Sprintf("the Deployment %s has no pod; see the namespace's Events, quotas and policies", deployment)
	case pod.Status.Phase == corev1.PodFailed:
		return "the kubelet has ended the backup worker: " + logs.PlainText(cmp.Or(pod.Status.Message, pod.Status.Reason))
	case w.address() == "":
		return fmt.Sprintf("the pod of the Deployment %s has not started; see its Events", deployment)
	case !w.silent:
		return fmt.Sprintf("the backup worker has not got the plan's bucket from its ConfigMap; check the kubelet on the node %s", pod.Spec.NodeName)
	case !kube.IsReady(pod):
		return fmt.Sprintf("the backup worker does not answer, and its pod is not ready; check the node %s", pod.Spec.NodeName)
	default:
		return fmt.Sprintf("the controller cannot reach the backup worker; let NetworkPolicies admit the controller to port %d of the pods with the label %s=%s",
			port, roleLabel, roleWorker)
	}
}

// address returns where the worker serves its report, or "".
func (w *workerState) address() string {
	if w.pod == nil || w.pod.Status.Phase != corev1.PodRunning || w.pod.Status.PodIP == "" {
		return ""
	}
	for _, container := range w.pod.Spec.Containers {
		if container.Name == containerName && len(container.Ports) > 0 {
			return net.JoinHostPort(w.pod.Status.PodIP, fmt.Sprint(container.Ports[0].ContainerPort))
		}
	}
	return ""
}

// poll asks the worker for its report. It keeps the previous report if there is no answer.
func (w *workerState) poll(ctx context.Context) {
	status, err := fetchStatus(ctx, w.address())
	if w.silent = err != nil; w.silent {
		return
	}
	if w.config = status.Config; status.Bucket == w.bucket {
		w.report, w.heardAt = &status.Report, time.Now()
	}
}

// lacks reports whether the worker has yet to confirm a configuration.
func (w *workerState) lacks(config cluster.WorkerConfig) bool {
	return w.config != digest(encode(config))
}

// refreshVolumes makes the kubelet give the worker a changed ConfigMap or Secret now. It repeats that until the worker
// has the ConfigMap, since the kubelet may learn of the pod's change before it learns of the ConfigMap's.
func (k *keeper) refreshVolumes(ctx context.Context, config cluster.WorkerConfig, secretVersion string) error {
	w := &k.worker
	newConfig := !w.silent && w.config != "" && w.lacks(config) && time.Since(k.changedAt) < busyFor
	if newSecret := w.secretVersion != nil && *w.secretVersion != secretVersion; w.address() != "" && (newConfig || newSecret) {
		pod := w.pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, refreshedAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
		if err := k.api.Patch(ctx, pod, client.MergeFrom(w.pod)); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	w.secretVersion = &secretVersion
	return nil
}

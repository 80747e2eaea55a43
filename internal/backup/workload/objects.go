package workload

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// These labels, and the names below, must not change: they are in stored objects and in users' selectors.
const (
	// roleLabel keeps the pods out of whatever selects a cluster's members.
	roleLabel              = "etcdplan.dev/role"
	roleWorker, roleTester = "backup", "restore-test"

	// madeFrom records what the Deployment and its pod were created from. They cannot be compared themselves, since
	// the API server and webhooks add to them.
	madeFrom = "etcdplan.dev/made-from"
	// accountAnnotation records the ServiceAccount that the plan named.
	accountAnnotation = "etcdplan.dev/service-account"
)

const (
	// WorkerCommand is the controller's command that runs a worker.
	WorkerCommand = "backup-worker"
	// WorkerMemory is the Go memory limit of a worker. The program's own pages take nearly as much again.
	WorkerMemory = "60MiB"

	containerName = "worker"
	portName      = "report"
	port          = 8080
	configFile    = "worker.json"
	configDir     = "/etc/etcdplan/worker"
	clientDir     = "/etc/etcdplan/etcd-client"
	spoolDir      = "/var/spool/etcdplan"
	// deadNodeSeconds is how long the worker stays on a node that has failed. After five minutes, which is
	// Kubernetes' default, a compaction may have removed changes that the worker has yet to upload.
	deadNodeSeconds = 15
)

func digest(content []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(content)) }

func encode(value any) []byte {
	encoded, _ := json.Marshal(value) // API types and plain data always encode
	return encoded
}

// name returns the name of one of the plan's objects. A Job's name becomes a label, so it has at most 63 characters.
func (k *keeper) name(suffix string) string {
	const longest = 63
	if len(k.key.Name)+len(suffix) <= longest {
		return k.key.Name + suffix
	}
	suffix = digest([]byte(k.key.Name))[:8] + suffix
	return k.key.Name[:longest-len(suffix)] + suffix
}

// workerName returns the name of the Deployment and of its ConfigMap.
func (k *keeper) workerName() string { return k.name("-backup-worker") }

func (k *keeper) selector(role string) map[string]string {
	return map[string]string{podtemplate.ManagedByLabel: "etcdplan", v1.ClusterLabel: k.key.Name, roleLabel: role}
}

// meta returns an object's metadata. It has no owner reference, so backups go on after the plan is deleted.
func (k *keeper) meta(name, role string, site Site) metav1.ObjectMeta {
	labels := k.selector(role)
	maps.Copy(labels, site.Labels)
	return metav1.ObjectMeta{Namespace: k.key.Namespace, Name: name, Labels: labels}
}

// owns reports whether an object exists, and is a part of this plan's worker. No other object is ever changed.
func (k *keeper) owns(object client.Object) bool {
	for name, value := range k.selector(roleWorker) {
		if object.GetLabels()[name] != value {
			return false
		}
	}
	return true
}

func exists(object client.Object) bool { return object.GetResourceVersion() != "" }

// read leaves the object empty if it does not exist.
func (k *keeper) read(ctx context.Context, name string, object client.Object) error {
	return client.IgnoreNotFound(k.api.Get(ctx, client.ObjectKey{Namespace: k.key.Namespace, Name: name}, object))
}

func (k *keeper) write(ctx context.Context, object client.Object) error {
	if exists(object) {
		return k.api.Update(ctx, object)
	}
	return k.api.Create(ctx, object)
}

func (k *keeper) remove(ctx context.Context, object client.Object) error {
	if !k.owns(object) {
		return nil
	}
	return client.IgnoreNotFound(k.api.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground), client.Preconditions{UID: new(object.GetUID())}))
}

// removeAll deletes the Deployment last, since the next controller looks only for the Deployment.
func (k *keeper) removeAll(ctx context.Context, deployment *appsv1.Deployment) error {
	var config corev1.ConfigMap
	err := k.read(ctx, k.workerName(), &config)
	if err = errors.Join(err, k.remove(ctx, &config), k.removeTest(ctx)); err == nil {
		err = k.remove(ctx, deployment)
	}
	k.absent, k.written = err == nil, err != nil
	return err
}

// ensureWorker maintains the ConfigMap and the Deployment. It returns a problem if someone else has their name.
func (k *keeper) ensureWorker(ctx context.Context, wanted order, deployment *appsv1.Deployment) (taken string, err error) {
	const nameTaken = "a %s named %s exists, and does not belong to this plan; delete or rename it, so that the backup worker can start"
	config, name := &corev1.ConfigMap{}, k.workerName()
	switch err := k.read(ctx, name, config); {
	case err != nil:
		return "", err
	case exists(config) && !k.owns(config):
		return fmt.Sprintf(nameTaken, "ConfigMap", name), nil
	case exists(deployment) && !k.owns(deployment):
		return fmt.Sprintf(nameTaken, "Deployment", name), nil
	}

	if data := map[string]string{configFile: string(encode(wanted.Worker))}; !maps.Equal(config.Data, data) {
		if config.Data = data; !exists(config) {
			config.ObjectMeta = k.meta(name, roleWorker, wanted.site)
		}
		if err := k.write(ctx, config); err != nil {
			return "", err
		}
	}
	if wanted.site.Problem != "" {
		return "", nil
	}
	return "", k.ensureDeployment(ctx, wanted, deployment)
}

func (k *keeper) ensureDeployment(ctx context.Context, wanted order, deployment *appsv1.Deployment) error {
	image, err := k.jobs.Image(ctx)
	if err != nil {
		return err
	}
	pod := k.workerPod(wanted, image)
	hash := digest(encode(pod))
	if deployment.Annotations[madeFrom] == hash && *deployment.Spec.Replicas == 1 {
		return nil
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, madeFrom, hash)
	if admitted := wanted.site.Admitted; admitted != nil && k.isForbidden(ctx, pod) {
		other := *pod.DeepCopy()
		if other.Spec.Containers[0].Resources = *admitted; !k.isForbidden(ctx, other) {
			pod = other
		}
	}

	if !exists(deployment) {
		deployment.ObjectMeta = k.meta(k.workerName(), roleWorker, wanted.site)
	}
	metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, madeFrom, hash)
	metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, accountAnnotation, wanted.Bucket.ServiceAccountName)
	deployment.Spec = appsv1.DeploymentSpec{
		Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: k.selector(roleWorker)}, Template: pod, RevisionHistoryLimit: new(int32(0)),
		// The strategy Recreate would wait for ever for a pod on a dead node. Two workers may overlap safely.
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1)),
		}},
	}
	if err := k.write(ctx, deployment); err != nil {
		return err
	}
	k.changedAt, k.worker.heardAt = time.Now(), time.Now()
	return nil
}

// isForbidden reports whether a quota or a policy rejects a pod, which is created only as a dry run.
func (k *keeper) isForbidden(ctx context.Context, template corev1.PodTemplateSpec) bool {
	template = *template.DeepCopy()
	template.Namespace, template.Name = k.key.Namespace, k.workerName()
	return apierrors.IsForbidden(k.api.Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, client.DryRunAll))
}

// workerPod returns the worker's pod. Whatever changes often is in the ConfigMap, so that the worker keeps running.
func (k *keeper) workerPod(wanted order, image string) corev1.PodTemplateSpec {
	site := wanted.site
	pod := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: k.meta("", roleWorker, site).Labels, Annotations: maps.Clone(site.Annotations)}, Spec: *site.Pod.DeepCopy(),
	}
	spec := &pod.Spec
	spec.PriorityClassName, spec.TerminationGracePeriodSeconds = cmp.Or(site.WorkerPriority, spec.PriorityClassName), new(int64(15))
	spec.AutomountServiceAccountToken, spec.EnableServiceLinks = new(false), new(false)
	// These come first, because the first toleration that matches a taint is the one that counts.
	spec.Tolerations = append([]corev1.Toleration{leaveSoon(corev1.TaintNodeNotReady), leaveSoon(corev1.TaintNodeUnreachable)}, spec.Tolerations...)
	spec.Containers = []corev1.Container{{
		Name: containerName, Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
		Args: []string{WorkerCommand, "--config=" + configDir + "/" + configFile, "--tls-dir=" + clientDir, "--spool-dir=" + spoolDir, fmt.Sprint("--listen=:", port)},
		// The rest of the limit is for the program's own pages and the page cache.
		Env:   []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: WorkerMemory}},
		Ports: []corev1.ContainerPort{{Name: portName, ContainerPort: port}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("20m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		},
		LivenessProbe: &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromString(portName), Path: reportPath}}, TimeoutSeconds: 5, FailureThreshold: 6,
		},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config", MountPath: configDir, ReadOnly: true}, {Name: "etcd-client", MountPath: clientDir, ReadOnly: true}, {Name: "spool", MountPath: spoolDir},
		},
		SecurityContext: kube.RestrictedContainer(), TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}}
	job.GiveAccess(&pod, wanted.Bucket)
	for _, volume := range spec.Volumes {
		// The pod starts without the bucket's Secret, and gets it within seconds of its creation. A kubelet would
		// look for a required Secret only every two minutes.
		volume.Secret.Optional = new(true)
	}
	spec.Volumes = append(spec.Volumes,
		corev1.Volume{Name: "config", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: k.workerName()}},
		}},
		corev1.Volume{Name: "etcd-client", VolumeSource: *site.Client.DeepCopy()}, corev1.Volume{Name: "spool", VolumeSource: *site.Spool.DeepCopy()})
	return pod
}

func leaveSoon(taint string) corev1.Toleration {
	return corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(deadNodeSeconds))}
}

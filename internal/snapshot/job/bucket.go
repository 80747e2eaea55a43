package job

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kube"
)

const (
	credentialsDir = "/etc/etcdplan/bucket"
	identityDir    = "/etc/etcdplan/age"
	// azureIdentityLabel makes Azure's webhook give a pod its ServiceAccount's identity. The other clouds look only at
	// the ServiceAccount.
	azureIdentityLabel = "azure.workload.identity/use"
)

// GiveAccess gives a pod's first container the bucket's Secret and ServiceAccount. Call CheckAccount first.
func GiveAccess(pod *corev1.PodTemplateSpec, bucket v1.Bucket) {
	if bucket.SecretRef.Name != "" {
		mountSecret(pod, "bucket", bucket.SecretRef.Name, credentialsDir)
		addArgs(pod, "--credentials-dir="+credentialsDir)
	}
	if bucket.ServiceAccountName != "" {
		pod.Spec.ServiceAccountName = bucket.ServiceAccountName
		addArgs(pod, "--cloud-identity")
		if strings.HasPrefix(strings.ToLower(bucket.URL), "azblob:") {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, azureIdentityLabel, "true")
		}
	}
}

// giveLocation tells a Job's command what to read or write, and with which age keys.
func giveLocation(pod *corev1.PodTemplateSpec, bucket v1.Bucket, restores bool) {
	addArgs(pod, "--url="+bucket.URL)
	if !restores {
		if bucket.Encryption != nil {
			for _, recipient := range bucket.Encryption.Recipients {
				addArgs(pod, "--recipient="+recipient)
			}
		}
		return
	}
	if secret := identitySecret(bucket); secret != "" {
		mountSecret(pod, "age", secret, identityDir)
		addArgs(pod, "--identity-dir="+identityDir)
	}
	if bucket.Time != "" {
		addArgs(pod, "--time="+bucket.Time)
	}
	if bucket.Revision != 0 {
		addArgs(pod, fmt.Sprint("--revision=", bucket.Revision))
	}
}

func identitySecret(bucket v1.Bucket) string {
	if bucket.Encryption == nil || bucket.Encryption.SecretRef == nil {
		return ""
	}
	return bucket.Encryption.SecretRef.Name
}

func addArgs(pod *corev1.PodTemplateSpec, args ...string) {
	for _, arg := range args {
		pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, kube.Literal(arg))
	}
}

func mountSecret(pod *corev1.PodTemplateSpec, volume, secret, dir string) {
	container := &pod.Spec.Containers[0]
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: dir, ReadOnly: true})
	pod.Spec.Volumes = append(pod.Spec.Volumes, kube.SecretVolume(volume, secret))
}

// checkBucket says why a Job may not start, or could never start. The kubelet would wait for ever for a missing Secret.
func (r Runner) checkBucket(ctx context.Context, wanted Job) (problem string, err error) {
	namespace, bucket := wanted.Meta.Namespace, *wanted.Bucket
	if problem, err = CheckAccount(ctx, r.Client, namespace, bucket.ServiceAccountName); problem != "" || err != nil {
		return problem, err
	}
	if _, problem, err = CheckSecret(ctx, r.Client, namespace, bucket.SecretRef.Name, "secretRef"); problem != "" || err != nil || !wanted.Restores {
		return problem, err
	}
	_, problem, err = CheckSecret(ctx, r.Client, namespace, identitySecret(bucket), "encryption.secretRef")
	return problem, err
}

// CheckSecret returns a Secret's resource version, or a problem if the Secret is missing. It reads only the Secret's
// metadata. field is the plan's field that names the Secret. An empty name is no problem.
func CheckSecret(ctx context.Context, api client.Reader, namespace, name, field string) (version, problem string, err error) {
	if name == "" {
		return "", "", nil
	}
	secret, err := metadataOf(ctx, api, "Secret", namespace, name)
	if apierrors.IsNotFound(err) {
		return "", fmt.Sprintf("there is no Secret %s in the namespace %s; create it, or correct %s", name, namespace, field), nil
	}
	return secret.ResourceVersion, "", err
}

// CheckAccount says why no pod may run as a ServiceAccount, or returns "". An empty name is no problem.
func CheckAccount(ctx context.Context, api client.Reader, namespace, name string) (problem string, err error) {
	if name == "" {
		return "", nil
	}
	switch account, err := metadataOf(ctx, api, "ServiceAccount", namespace, name); {
	case apierrors.IsNotFound(err):
		return fmt.Sprintf("there is no ServiceAccount %s in the namespace %s; create it, or correct serviceAccountName", name, namespace), nil
	case err != nil:
		return "", err
	case account.Labels[v1.BackupsLabel] != "true":
		return fmt.Sprintf("the ServiceAccount %s lacks the label %s=true; add the label if plans in the namespace %s may use its identity", name, v1.BackupsLabel, namespace), nil
	default:
		return "", nil
	}
}

func metadataOf(ctx context.Context, api client.Reader, kind, namespace, name string) (*metav1.PartialObjectMetadata, error) {
	object := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}
	return object, api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
}

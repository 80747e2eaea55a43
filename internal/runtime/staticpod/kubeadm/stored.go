package kubeadm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// Stored is what a control plane has stored about itself. It lacks whatever the API server has encrypted.
type Stored struct {
	// ClusterIDs are the etcd clusters that the nodes' agents have reported, and the clusters that those have replaced.
	ClusterIDs []string
	// Etcds are the mirror pods of the members.
	Etcds []*manifest.Program
	// Config is kubeadm's ConfigMap, and Kubelet is its KubeletConfiguration in YAML.
	Config  corev1.ConfigMap
	Kubelet string
}

// wantedKey matches with any --etcd-prefix.
var wantedKey = regexp.MustCompile(`/(configmaps/kube-system/(kubeadm|kubelet)-config$|pods/kube-system/etcd-|etcdplan\.dev/etcdmembers/)`)

// ReadStored reads a database that has passed its checks, and that no etcd has open.
func ReadStored(database string) (stored Stored, err error) {
	values, err := latestValues(database)
	if err != nil {
		return stored, fmt.Errorf("reading %s: %w", database, err)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		var config corev1.ConfigMap
		var pod corev1.Pod
		var member v1.EtcdMember
		switch value := values[key]; {
		case strings.HasSuffix(key, "/kube-system/kubeadm-config") && decode(value, &config):
			stored.Config = config
		case strings.HasSuffix(key, "/kube-system/kubelet-config") && decode(value, &config):
			stored.Kubelet = config.Data["kubelet"]
		case strings.Contains(key, "/pods/") && decode(value, &pod):
			if etcd := manifest.Find(&pod, manifest.Etcd); etcd != nil && pod.Annotations[corev1.MirrorPodAnnotationKey] != "" {
				stored.Etcds = append(stored.Etcds, etcd)
			}
		// A member in a pod has no manifest, and belongs to another etcd cluster.
		case strings.Contains(key, "/etcdmembers/") && json.Unmarshal(value, &member) == nil && member.Status.Manifest != nil:
			if stored.ClusterIDs = append(stored.ClusterIDs, member.Status.ClusterID); member.Status.Recovered != nil {
				stored.ClusterIDs = append(stored.ClusterIDs, member.Status.Recovered.Replaced...)
			}
		}
	}
	slices.Sort(stored.ClusterIDs)
	stored.ClusterIDs = slices.DeleteFunc(slices.Compact(stored.ClusterIDs), func(id string) bool { return id == "" })
	return stored, nil
}

// latestValues returns the value of each wanted key that has not been deleted.
func latestValues(database string) (map[string][]byte, error) {
	db, err := bolt.Open(database, 0o400, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }()
	values := map[string][]byte{}
	return values, db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("key")).ForEach(func(revision, row []byte) error {
			// A row begins with its key, so most rows need no decoding.
			head, pair := row[:min(len(row), 256)], &mvccpb.KeyValue{}
			if !bytes.Contains(head, []byte("/kube-system/")) && !bytes.Contains(head, []byte("/etcdmembers/")) {
				return nil
			}
			if err := proto.Unmarshal(row, pair); err != nil || !wantedKey.Match(pair.Key) {
				return err
			}
			// etcd marks a deletion with a letter after the 17 bytes of its revision.
			if values[string(pair.Key)] = pair.Value; len(revision) > 17 {
				delete(values, string(pair.Key))
			}
			return nil
		})
	})
}

// decode reads an object in the API server's protobuf format, and reports whether it could.
func decode(value []byte, object interface{ Unmarshal([]byte) error }) bool {
	var envelope runtime.Unknown
	value, isPlain := bytes.CutPrefix(value, []byte("k8s\x00"))
	return isPlain && envelope.Unmarshal(value) == nil && object.Unmarshal(envelope.Raw) == nil
}

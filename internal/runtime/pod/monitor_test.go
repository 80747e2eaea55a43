package pod

import (
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestOneMonitorFindsAMembersMetrics(t *testing.T) {
	m := servedMember(t)
	m.spec.Pod = &v1.PodSettings{}
	pod := must.Have(m.podTemplate(&v1.MemberConfig{Version: "3.6.17"}))(t)
	var ports []int32
	for document := range strings.SplitSeq(string(must.Have(os.ReadFile("../../../config/monitoring/monitors.yaml"))(t)), "\n---\n") {
		var monitor struct {
			Spec struct {
				Selector            metav1.LabelSelector
				PodMetricsEndpoints []struct{ Port string }
			}
		}
		must.Check(t, yaml.Unmarshal([]byte(document), &monitor))
		if !must.Have(metav1.LabelSelectorAsSelector(&monitor.Spec.Selector))(t).Matches(labels.Set(pod.Labels)) {
			continue
		}
		declared := pod.Spec.Containers[0].Ports
		if i := slices.IndexFunc(declared, func(port corev1.ContainerPort) bool { return port.Name == monitor.Spec.PodMetricsEndpoints[0].Port }); i >= 0 {
			ports = append(ports, declared[i].ContainerPort)
		}
	}
	must.Equal(t, ports, []int32{metricsPort})
}

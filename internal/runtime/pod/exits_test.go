package pod

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/endings"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestLastExitIsEtcdsReason(t *testing.T) {
	logs := make(chan string, 1)
	kubelet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case log := <-logs:
			fmt.Fprint(w, log)
		default:
			t.Errorf("a log is read twice, by %s", r.URL)
		}
	}))
	defer kubelet.Close()

	m := servedMember(t)
	m.pod = decode[corev1.Pod](t, `{metadata: {name: store-1-0, namespace: store}, spec: {containers: [{name: etcd, image: etcd}]}}`)
	m.Runtime = &Runtime{
		client: realAPI(t, m.pod),
		logs:   must.Have(kubernetes.NewForConfig(&rest.Config{Host: kubelet.URL, QPS: -1}))(t),
	}
	for i, ending := range endings.All(t) {
		logs <- ending.Log
		for range 2 {
			m.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "etcd", LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: 2, ContainerID: fmt.Sprint("containerd://", i), Message: ending.Log[max(0, len(ending.Log)-2048):],
			}}}}
			var status v1.EtcdMemberStatus
			must.Check(t, m.describeExits(t.Context(), &status))
			ending.Check(t, status.LastExit)
		}
	}
}

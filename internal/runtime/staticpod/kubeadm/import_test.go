package kubeadm_test

import (
	"bytes"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/test/must"
)

var v365 = version.Of("3.6.5")

func mirror(name, node, image, command string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-" + node, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}},
		Spec:       corev1.PodSpec{NodeName: node, HostNetwork: true, Containers: []corev1.Container{{Image: image, Command: strings.Fields(command)}}},
	}
}

func etcd(node, tag, args string) corev1.Pod {
	return mirror("etcd", node, "etcd:"+tag, "etcd --name="+node+" --snapshot-count=10000 --listen-metrics-urls=http://127.0.0.1:2381 "+args)
}

func apiServer(node, servers string) corev1.Pod {
	return mirror("kube-apiserver", node, "", "kube-apiserver --etcd-servers="+servers)
}

func TestDescribe(t *testing.T) {
	local, both := apiServer("a", "https://127.0.0.1:2379"), apiServer("b", "https://a:2379,https://b:2379")
	workload, check, byVariable := etcd("b", "3.5.1", ""), etcd("a", "3.7.4", "--version"), etcd("a", "3.6.5", "")
	workload.Annotations, check.Spec.RestartPolicy = nil, corev1.RestartPolicyNever
	byVariable.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "ETCD_UNSUPPORTED_ARCH", Value: "arm"}}
	one := kubeadm.Description{Members: 1, Version: v365, Flags: flags{}}

	for name, test := range map[string]struct {
		pods []corev1.Pod
		want kubeadm.Description
	}{
		"flags that all share": {
			[]corev1.Pod{etcd("a", "3.6.5-0", "--x=1 --y=1 --z=1"), etcd("b", "v3.6.5", "--x 1 --y=2"), local, both},
			kubeadm.Description{Members: 2, Version: v365, Flags: flags{"x": "1"}},
		},
		"kubeadm's flags in either spelling": {
			[]corev1.Pod{etcd("a", "3.6.5", "--experimental-initial-corrupt-check=true --watch-progress-notify-interval=5s"), local}, one,
		},
		"flags that no plan can say": {[]corev1.Pod{etcd("a", "3.6.5", "--unsafe-no-fsync --x=$(X) --quota-backend-bytes=8G"), local}, one},
		"flags that suit only this node": {[]corev1.Pod{etcd("cp1", "3.6.5",
			"--advertise-client-urls=https://10.0.0.1:2379 --listen-metrics-urls=http://127.0.0.1:2381,http://10.0.0.1:2381 "+
				"--distributed-tracing-instance-id=etcd-cp1 --log-outputs=stderr,/var/log/etcd.log")}, one},
		"flags that suit any": {
			[]corev1.Pod{etcd("cp1", "3.6.5", "--advertise-client-urls=https://10.0.0.1:2379 --listen-metrics-urls=http://0.0.0.0:2381 --x=10.0.0.10:4317")},
			kubeadm.Description{Members: 1, Version: v365, Flags: flags{"listen-metrics-urls": "http://0.0.0.0:2381", "x": "10.0.0.10:4317"}},
		},
		"manifests that can bootstrap a cluster": {
			[]corev1.Pod{etcd("a", "3.6.5", ""), etcd("b", "3.6.5", "--initial-cluster-state=existing"), etcd("c", "3.6.5", "--initial-cluster-state=new")},
			kubeadm.Description{Members: 3, Version: v365, Flags: flags{}, Unsecured: []string{"a", "c"}},
		},
		"a manifest that lists every member": {
			[]corev1.Pod{
				etcd("a", "3.6.5", "--initial-cluster-state=existing"),
				etcd("b", "3.6.5", "--initial-cluster-state=existing --initial-cluster=a=https://a:2380,b=https://b:2380,b=https://b:2390"),
				etcd("c", "3.6.5", "--initial-cluster-state=existing --initial-cluster=a=https://a:2380,b=https://b:2380,c=https://c:2380"),
			},
			kubeadm.Description{Members: 3, Version: v365, Flags: flags{}, Unsecured: []string{"c"}},
		},
		"variables":             {[]corev1.Pod{byVariable, local}, one},
		"a tag with no version": {[]corev1.Pod{etcd("a", "stable", ""), local}, one},
		"other etcds": {[]corev1.Pod{
			etcd("a", "3.6.5", ""), local, workload, check,
			mirror("events", "a", "etcd:3.5.1", "etcd --listen-client-urls=https://$(IP):4002"), mirror("proxy", "a", "etcd:3.5.1", "etcd gateway start"),
		}, one},
		"a legacy manifest": {
			[]corev1.Pod{mirror("etcd-member", "a", "etcd:v3.6.5", "sh -c exec etcd --x=1 --name=`hostname` >/log"), local},
			kubeadm.Description{Members: 1, Version: v365, Flags: flags{"x": "1"}, Legacy: []string{"etcd-member-a"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := kubeadm.Describe(nil, test.pods, &kubeadm.Config{}, v365)
			if err != nil {
				t.Fatal(err)
			}
			got.Assumptions = nil
			must.Equal(t, got, test.want)
		})
	}
}

func TestDescribeRejects(t *testing.T) {
	for want, pods := range map[string][]corev1.Pod{
		"no control-plane node runs etcd":                {apiServer("a", "https://elsewhere:2379")},
		"a has two etcd pods, etcd-a and old-a":          {etcd("a", "3.6.5", ""), mirror("old", "a", "etcd:3.6.5", "etcd")},
		"on b has --config-file=/etc/etcd.conf":          {etcd("a", "3.6.5", ""), etcd("b", "3.6.5", "--config-file /etc/etcd.conf")},
		"on a has --force-new-cluster":                   {etcd("a", "3.6.5", "--force-new-cluster")},
		"on a has --wal-dir=/wal":                        {etcd("a", "3.6.5", "--wal-dir=/wal")},
		"/data, which is on no hostPath":                 {etcd("a", "3.6.5", "--data-dir=/data")},
		"serves http://a:2379 with no TLS":               {etcd("a", "3.6.5", "--advertise-client-urls=http://a:2379")},
		"on a trusts /tls/ca.pem":                        {etcd("a", "3.6.5", "--trusted-ca-file=/tls/ca.pem")},
		"taken over: its script computes --y":            {mirror("old", "a", "etcd:v3.6.5", "sh -c exec etcd --y=`date`")},
		"data in /mnt on b and in /var/lib/etcd on a, c": {storing("a", "/var/lib/etcd", pki), storing("b", "/mnt", pki), storing("c", "/var/lib/etcd", pki)},
		"certificates in /one on a and in /two on b":     {storing("a", "/mnt", "/one"), storing("b", "/mnt", "/two")},
		"the image etcd:stable on a names no":            {etcd("a", "stable", "")},
		"a runs etcd 3.4.13; bring it":                   {etcd("a", "3.4.13-0", "")},
		"b runs etcd 3.7.4 and another node 3.6.5, ":     {etcd("b", "3.7.4", ""), etcd("a", "3.6.5", "")},
	} {
		if _, err := kubeadm.Describe(nil, pods, &kubeadm.Config{}, version.Version{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func TestDescribeMissesNoMember(t *testing.T) {
	nodes := []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
	for name, test := range map[string]struct {
		onB     []corev1.Pod
		refused bool
	}{
		"a node that has only just joined": {nil, true},
		"an API server with no etcd":       {[]corev1.Pod{apiServer("b", "https://127.0.0.1:2379")}, true},
		"a node with no member":            {[]corev1.Pod{apiServer("b", "https://a:2379")}, false},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := kubeadm.Describe(nodes, append(test.onB, etcd("a", "3.6.5", "")), &kubeadm.Config{}, v365)
			if (err != nil) != test.refused || (err != nil && !strings.Contains(err.Error(), "b shows no etcd pod")) {
				t.Errorf("got the error %v, want one: %t", err, test.refused)
			}
		})
	}
}

func TestThePlanPassesReviewAndSaysWhatWasDescribed(t *testing.T) {
	for _, test := range []struct {
		described         kubeadm.Description
		strategy, comment string
	}{
		{kubeadm.Description{Name: "main", Namespace: "etcd", Members: 1, Flags: flags{}}, "Unsafe", "each restart is an outage"},
		{kubeadm.Description{Name: "on", Namespace: "2024", Members: 2, Flags: flags{}}, "Unsafe", "each restart is an outage"},
		{kubeadm.Description{Name: "main", Namespace: "etcd", Members: 3, Flags: flags{}, ExternalMembership: true}, "HA", "New Machines get"},
		{kubeadm.Description{Name: "null", Namespace: "1e3", Members: 4, Flags: flags{}, Legacy: []string{"old-a", "old-b"}}, "HA", "runs old-a old-b."},
		{kubeadm.Description{Name: "main", Namespace: "etcd", Members: 3, Flags: flags{}, Unsecured: []string{"a", "c"}}, "HA", "restarts etcd once on a c,"},
		{kubeadm.Description{Name: "main", Namespace: "etcd", Members: 3, Flags: flags{},
			Warnings: []string{"one\nkind: Secret"}, Dirs: []kubeadm.Dir{{Path: "/a\nb: c"}}}, "HA", "Warning: one kind: Secret."},
		{kubeadm.Description{Name: "main", Namespace: "no", Members: 3, Flags: flags{
			"a": "no", "b": "010", "c": "1.10", "d": `"it's" \n`, "e": "a: b # c", "f": "", "g": " é\u2028{{.Name}}", "y": "~",
		}}, "HA", "restarts nothing"},
	} {
		t.Run(test.comment, func(t *testing.T) {
			test.described.Version = v365
			text, err := test.described.Plan()
			if err != nil {
				t.Fatal(err)
			}
			plans, problems, err := load.Load("-", load.Options{Stdin: bytes.NewReader(text)})
			if err != nil || len(problems) > 0 || !bytes.Contains(text, []byte(test.comment)) {
				t.Fatalf("%v, %v for:\n%s", err, problems, text)
			}
			must.Equal(t, bytes.Contains(text, []byte("restarts nothing")), len(test.described.Legacy)+len(test.described.Unsecured) == 0)
			plan := plans[0].Object
			declared, _ := etcdflags.Parse(plan.Spec.Flags)
			must.Equal(t, declared, test.described.Flags)
			must.Equal(t, plan.Spec.StaticPods.Membership == v1.MembershipExternal, test.described.ExternalMembership)
			must.Equal(t, int(plan.Spec.Scaling.Members), test.described.Members)
			must.Equal(t,
				[]string{plan.Name, plan.Namespace, plan.Spec.Upgrade.Version, string(plan.Spec.Scaling.Strategy), string(plan.Spec.StaticPods.APIServerEndpoints)},
				[]string{test.described.Name, test.described.Namespace, "3.6.5", test.strategy, "Unmanaged"})
		})
	}
}

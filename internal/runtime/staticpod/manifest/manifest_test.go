package manifest_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestParseRejectsWhatTheKubeletWould(t *testing.T) {
	for name, test := range map[string]struct{ content, want string }{
		"empty":             {"", "not a Pod"},
		"another kind":      {sample(t, "etcd.yaml", "kind: Pod", "kind: Deployment"), "not a Pod"},
		"no name":           {sample(t, "etcd.yaml", "\n  name: etcd\n", "\n"), "not a Pod"},
		"a name's case":     {sample(t, "etcd.yaml", "containers:", "Containers:"), "not a Pod"},
		"a tab":             {sample(t, "etcd.yaml", "  hostNetwork", "\thostNetwork"), "line"},
		"a number for text": {sample(t, "etcd.yaml", "--snapshot-count=10000", "--snapshot-count\n    - 10000"), "cannot unmarshal number"},
		"YAML in braces":    {"{kind: Pod, metadata: {name: etcd}, spec: {containers: [{command: [etcd]}]}}", "invalid character"},
		"another program":   {sample(t, "kube-apiserver.yaml"), "none of its containers runs etcd"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := manifest.ParseProgram([]byte(test.content), manifest.Etcd)
			failsWith(t, err, test.want)
		})
	}
}

func TestParseDefaultsTheNamespace(t *testing.T) {
	must.Equal(t, etcdIn(t, sample(t, "etcd.yaml", "  namespace: kube-system\n", "")).Pod.Namespace, "default")
}

func TestFindReadsFlags(t *testing.T) {
	fromPod := corev1.EnvVar{Name: "ETCD_NAME", ValueFrom: &corev1.EnvVarSource{}}
	for name, test := range map[string]struct {
		container corev1.Container
		want      flags
	}{
		"joined":           {runs("etcd --a=b=c --empty= -d=1"), flags{"a": "b=c", "empty": "", "d": "1"}},
		"apart":            {runs("/usr/bin/etcd --name a -data-dir /d"), flags{"name": "a", "data-dir": "/d"}},
		"bare booleans":    {runs("etcd --a --b=false --c"), flags{"a": "true", "b": "false", "c": "true"}},
		"negative numbers": {runs("etcd --a -1 --b=-2 --c -5s"), flags{"a": "-1", "b": "-2", "c": "-5s"}},
		"repeated":         {runs("etcd --a=1 --a 2"), flags{"a": "2"}},
		"repeated gates":   {runs("etcd --feature-gates=A=true --feature-gates B=false"), flags{"feature-gates": "A=true,B=false"}},
		"in args":          {corev1.Container{Command: []string{"etcd", "--a=1"}, Args: []string{"--b=2"}}, flags{"a": "1", "b": "2"}},
		"in args alone":    {corev1.Container{Args: []string{"etcd", "--b=2"}}, flags{"b": "2"}},
		"variables":        {withEnv(runs("etcd --a=1"), "ETCD_A=2", "ETCD_LOG_LEVEL=info", "ETCD_LOG_LEVEL=warn", "ETCDCTL_API=3"), flags{"a": "1", "log-level": "warn"}},
		"unknown variable": {corev1.Container{Command: []string{"etcd"}, Env: []corev1.EnvVar{fromPod}}, flags{}},
	} {
		t.Run(name, func(t *testing.T) {
			program := manifest.Find(podOf(test.container), manifest.Etcd)
			must.Equal(t, program.Flags, test.want)
			must.Equal(t, program.Scripted, false)
		})
	}
}

func TestFindGivesEtcdsVariablesToNoOtherProgram(t *testing.T) {
	pod := podOf(withEnv(runs("kube-apiserver --etcd-servers=a --etcd-servers=b"), "ETCD_NAME=x"))
	must.Equal(t, manifest.Find(pod, manifest.APIServer).Flags, flags{"etcd-servers": "a,b"})
}

func TestFindReadsScripts(t *testing.T) {
	for name, test := range map[string]struct {
		container corev1.Container
		want      flags
	}{
		"exec":             {script("exec etcd --name=a"), flags{"name": "a"}},
		"no flags":         {withEnv(script("sleep 1\nexec /bin/etcd"), "ETCD_NAME=a"), flags{"name": "a"}},
		"continued":        {script("etcd \\\n  --name a \\\n  --debug\n"), flags{"name": "a", "debug": "true"}},
		"quotes":           {script(`exec etcd --a="x y" '--b=#;' --c "it's"`), flags{"a": "x y", "b": "#;", "c": "it's"}},
		"substitution":     {script("exec etcd --a=$(hostname -i) --b=1"), flags{"a": "$(hostname -i)", "b": "1"}},
		"redirected":       {script("exec etcd --a=1 --debug 1>>/var/log/etcd.log 2>&1"), flags{"a": "1", "debug": "true"}},
		"piped":            {script("etcd --a=1|tee -a /log"), flags{"a": "1"}},
		"among commands":   {script("mkdir -p /d && etcd --a=1; rm -f /pid"), flags{"a": "1"}},
		"comments":         {script("# don't\netcd --a=1 # --b=2\n# etcd --data-dir=/old"), flags{"a": "1"}},
		"then its version": {script("etcd --a=1 &\netcd --version\nwait"), flags{"a": "1"}},
		"variables":        {script("export ETCD_A=1\nETCD_LOCAL=2\nETCD_B=3 exec etcd"), flags{"a": "1", "b": "3"}},
		"wrapped":          {runs("ionice -c2 -n 0 etcd --data-dir=/d"), flags{"data-dir": "/d"}},
	} {
		t.Run(name, func(t *testing.T) {
			program := manifest.Find(podOf(test.container), manifest.Etcd)
			if program == nil {
				t.Fatal("found no etcd")
			}
			must.Equal(t, program.Flags, test.want)
			must.Equal(t, program.Scripted, true)
		})
	}
}

func TestFindIgnoresWhatIsNoMember(t *testing.T) {
	for name, container := range map[string]corev1.Container{
		"no command": {},
		"etcdctl":    runs("etcdctl --endpoints=https://127.0.0.1:2379 endpoint health"),
		"a loop":     script("while true; do etcdctl --cacert /pki/etcd --debug defrag; done"),
		"a path":     runs("backup --source /var/lib/etcd --data-dir=/backup"),
		"a copy":     script("rsync -a /var/lib/etcd --delete /backup"),
		"a verb":     runs("backup etcd --every=1h"),
		"a message":  script("echo starting etcd --data-dir=/d"),
		"kubectl":    script("kubectl exec etcd -- etcdctl defrag"),
		"a proxy":    runs("etcd grpc-proxy start --endpoints=a"),
		"a gateway":  script("exec etcd gateway start"),
	} {
		if program := manifest.Find(podOf(container), manifest.Etcd); program != nil {
			t.Errorf("%s: found an etcd with %v", name, program.Flags)
		}
	}
}

func TestFindPrefersEtcdItselfToASidecarsScript(t *testing.T) {
	pod := podOf(script("etcd --name=scratch"), runs("etcd --name=member"))
	must.Equal(t, manifest.Find(pod, manifest.Etcd).Flags, flags{"name": "member"})
}

func TestHostPath(t *testing.T) {
	program := etcdIn(t, `
kind: Pod
metadata: {name: etcd}
spec:
  containers:
  - command: [etcd]
    volumeMounts:
    - {name: fast, mountPath: /data/wal, subPath: logs}
    - {name: data, mountPath: /data/}
    - {name: scratch, mountPath: /data/tmp}
  volumes:
  - {name: data, hostPath: {path: /var/lib/etcd/}}
  - {name: fast, hostPath: {path: /nvme}}
  - {name: scratch, emptyDir: {}}
`)
	for inContainer, want := range map[string]string{
		"/data": "/var/lib/etcd", "/data//member/": "/var/lib/etcd/member", "/data/wal/0": "/nvme/logs/0",
		"/data/tmp/a": "", "/database": "", "/data/../etc": "", "data": "",
	} {
		if got := program.HostPath(inContainer); got != want {
			t.Errorf("HostPath(%q) = %q, want %q", inContainer, got, want)
		}
	}
}

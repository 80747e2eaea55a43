package daemon

import (
	"math"
	"os"
	"runtime/debug"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestGoGetsMostOfTheMemoryLimit(t *testing.T) {
	const none = math.MaxInt64
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(none))
	for _, test := range []struct {
		container, own string
		want           int64
		fails          bool
	}{
		{container: "524288000", want: 400 << 20},
		{container: "536870912", own: "100MiB", want: none},
		{want: none},
		{container: "0", want: none},
		{container: "512Mi", want: none, fails: true},
		{container: "-1", want: none, fails: true},
	} {
		t.Setenv(MemoryLimitVariable, test.container)
		t.Setenv("GOMEMLIMIT", test.own)
		err := limitMemory()
		if got := debug.SetMemoryLimit(none); got != test.want || (err != nil) != test.fails {
			t.Errorf("%+v: the limit is %d, and the error is %v", test, got, err)
		}
	}
}

func TestTheDeploymentPassesItsMemoryLimit(t *testing.T) {
	var deployment appsv1.Deployment
	must.Check(t, yaml.Unmarshal(must.Have(os.ReadFile("../../config/manager/manager.yaml"))(t), &deployment))
	env := deployment.Spec.Template.Spec.Containers[0].Env
	i := slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == MemoryLimitVariable })
	if i < 0 {
		t.Fatalf("the container lacks %s", MemoryLimitVariable)
	}
	if from := env[i].ValueFrom.ResourceFieldRef; from.Resource != "limits.memory" || from.Divisor.Value() != 1 {
		t.Errorf("the variable is not the limit in bytes: %v", from)
	}
}

package etcdflags_test

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

func declare(keysAndJSON ...string) map[string]apiextensionsv1.JSON {
	declared := map[string]apiextensionsv1.JSON{}
	for pair := range slices.Chunk(keysAndJSON, 2) {
		declared[pair[0]] = apiextensionsv1.JSON{Raw: []byte(pair[1])}
	}
	return declared
}

func TestParseSpellsValuesAsEtcdReadsThem(t *testing.T) {
	for _, tc := range []struct{ key, json, want string }{
		{"quota-backend-bytes", `8589934592`, "--quota-backend-bytes=8589934592"},
		{"quota-backend-bytes", `8e+09`, "--quota-backend-bytes=8000000000"},
		{"quota-backend-bytes", `8.589934592e9`, "--quota-backend-bytes=8589934592"},
		{"quota-backend-bytes", `"8589934592"`, "--quota-backend-bytes=8589934592"},
		{"quota-backend-bytes", `-1`, "--quota-backend-bytes=-1"},
		{"snapshot-count", `9007199254740993`, "--snapshot-count=9007199254740993"},
		{"snapshot-count", `18446744073709551615`, "--snapshot-count=18446744073709551615"},
		{"snapshot-count", `10000.0`, "--snapshot-count=10000"},
		{"ratio", `0.25`, "--ratio=0.25"},
		{"--enable-pprof", `true`, "--enable-pprof=true"},
		{"-enable-pprof", `false`, "--enable-pprof=false"},
		{"cipher-suites", `""`, "--cipher-suites="},
		{"strict-reconfig-check", `true`, "--strict-reconfig-check=true"},
		{"v2-deprecation", `"write-only"`, "--v2-deprecation=write-only"},
		{"feature-gates", `"A=true, B=false,"`, "--feature-gates=A=true, B=false,"},
	} {
		flags, problems := etcdflags.Parse(declare(tc.key, tc.json))
		if got := etcdflags.Args(flags); !slices.Equal(got, []string{tc.want}) || len(problems) > 0 {
			t.Errorf("%s: %s gave %q and %v, want %q", tc.key, tc.json, got, problems, tc.want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, tc := range []struct{ name, json, want string }{
		{"name", `"a"`, "owns it"},
		{"data-dir", `"/data"`, "owns it"},
		{"wal-dir", `null`, "owns it"},
		{"initial-cluster-state", `"new"`, "owns it"},
		{"peer-client-cert-auth", `false`, "owns it"},
		{"discovery-srv", `"example.com"`, "owns it"},
		{"peer-cert-allowed-cn", `"etcd"`, "which clients and peers etcd trusts"},
		{"client-cert-allowed-hostname", `"api.example.com"`, "which clients and peers etcd trusts"},
		{"force-new-cluster", `true`, "drop its peers"},
		{"unsafe-no-fsync", `true`, "loses acknowledged writes"},
		{"config-file", `"etcd.yaml"`, "ignore every other flag"},
		{"version", `"3.6.17"`, "upgrade.version"},
		{"strict-reconfig-check", `false`, "guards the quorum"},
		{"strict-reconfig-check", `"0"`, "guards the quorum"},
		{"v2-deprecation", `"write-only-drop-data"`, "deletes data"},
		{"force-new-cluster=true", `""`, "not a flag's name"},
		{"Data-Dir", `"/data"`, "not a flag's name"},
		{"log-level\n", `"warn"`, "not a flag's name"},
		{"", `1`, "not a flag's name"},
		{"log-level", `"warn\n--force-new-cluster"`, "control character"},
		{"log-level", `"warn\u0000"`, "control character"},
		{"log-level", `"\u001b[2J"`, "control character"},
		{"log-level", `"` + strings.Repeat("x", 4097) + `"`, "longer than 4096"},
		{"log-level", `null`, "has no value"},
		{"log-level", ``, "has no value"},
		{"log-outputs", `["stderr"]`, "join a list"},
		{"log-outputs", `{"a":1}`, "must be a string"},
		{"quota-backend-bytes", `"8Gi"`, "not a number of bytes"},
		{"quota-backend-bytes", `1.5`, "not a number of bytes"},
		{"quota-backend-bytes", `1e30`, "not a number of bytes"},
		{"feature-gates", `"A"`, "not a setting"},
		{"feature-gates", `"=true"`, "not a setting"},
	} {
		for _, key := range []string{tc.name, "-" + tc.name, "--" + tc.name} {
			flags, problems := etcdflags.Parse(declare(key, tc.json))
			if len(flags) > 0 || len(problems) != 1 || problems[0].BadValue != key || !strings.Contains(problems[0].Detail, tc.want) {
				t.Errorf("%q: %.40s gave %v and %v, want only a problem that says %q", key, tc.json, flags, problems, tc.want)
			}
		}
	}
}

func TestParseReportsEveryProblemInOrderAndOnOneLine(t *testing.T) {
	flags, problems := etcdflags.Parse(declare("name", `"a"`, "log-level", `"warn"`, "--log-level", `"info"`, "a\nb", `1`))
	var got []string
	for _, problem := range problems {
		start, _, _ := strings.Cut(problem.Field+": "+problem.Detail, ";")
		got = append(got, start)
	}
	want := []string{
		`spec.flags."a\nb": is not a flag's name`,
		"spec.flags.log-level: is given twice, with and without dashes",
		"spec.flags.name: cannot be set, because the controller owns it",
	}
	if !slices.Equal(got, want) || !maps.Equal(flags, map[string]string{"log-level": "info"}) {
		t.Errorf("got %v and %q, want %q", flags, got, want)
	}
}

func TestQuotaBytes(t *testing.T) {
	const etcdDefault = 2147483648
	for value, want := range map[string]int64{"8589934592": 8589934592, "0x1000": 4096, "0": etcdDefault, "-1": math.MaxInt64} {
		if got := etcdflags.QuotaBytes(map[string]string{etcdflags.Quota: value}); got != want {
			t.Errorf("%s: got %d, want %d", value, got, want)
		}
	}
	if got := etcdflags.QuotaBytes(nil); got != etcdDefault {
		t.Errorf("without the flag: got %d, want %d", got, etcdDefault)
	}
}

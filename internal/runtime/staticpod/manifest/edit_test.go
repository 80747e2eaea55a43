package manifest_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

const oldImage, newImage = "registry.k8s.io/etcd:3.6.5-0", "registry.k8s.io/etcd:3.7.4-0"

func edit(t *testing.T, content, name, image string, set flags, remove ...string) string {
	t.Helper()
	program, err := manifest.ParseProgram([]byte(content), name)
	if err != nil {
		t.Fatal(err)
	}
	maps.Copy(program.Flags, set)
	maps.DeleteFunc(program.Flags, func(flag, _ string) bool { return slices.Contains(remove, flag) })
	edited, err := manifest.Edit([]byte(content), name, image, program.Flags)
	if err != nil {
		t.Fatal(err)
	}
	return string(edited)
}

func TestEditChangesOnlyTheLinesMeant(t *testing.T) {
	for name, before := range map[string]string{
		"as kubeadm wrote it": sample(t, "etcd.yaml"),
		"with comments and unknown fields": sample(t, "etcd.yaml",
			"apiVersion:", "# Ask before editing.\napiVersion:",
			"    - --snapshot-count=10000", "    # Slow disks.\n    - --snapshot-count=10000 # measured",
			"3.6.5-0", "3.6.5-0 # mirrored",
			"--name=cp1", "--name=cp1 # not the node's",
			"  hostNetwork:", "  fromTheFuture:\n    size: 0x10\n  hostNetwork:"),
	} {
		t.Run(name, func(t *testing.T) {
			must.Equal(t, edit(t, before, manifest.Etcd, oldImage, nil), before)

			want := replaced(t, before, oldImage, newImage, "count=10000", "count=500",
				"    - --feature-gates=InitialCorruptCheck=true\n", "", "interval=5s\n", "interval=5s\n    - --log-level=warn\n")
			for _, saved := range []string{before, strings.ReplaceAll(before, "\n", "\r\n"), "\ufeff" + before} {
				must.Equal(t, edit(t, saved, manifest.Etcd, newImage, flags{"snapshot-count": "500", "log-level": "warn"}, "feature-gates"), want)
			}
		})
	}
}

func TestEditKeepsAnAPIServersRepeatedFlags(t *testing.T) {
	const servers = "https://192.0.2.11:2379,https://[2001:db8::12]:2379"
	got := edit(t, sample(t, "kube-apiserver.yaml"), manifest.APIServer, "registry.k8s.io/kube-apiserver:v1.34.3", flags{"etcd-servers": servers})
	must.Equal(t, got, sample(t, "kube-apiserver.yaml", "https://127.0.0.1:2379", servers))
}

func TestEditTakesAnyLayout(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(sample(t, "etcd.yaml")))
	if err != nil {
		t.Fatal(err)
	}
	sidecar := func(fields string) string { return "  - {name: sidecar, " + fields + "}\n  hostNetwork:" }
	for name, test := range map[string]struct{ before, sidecar string }{
		"JSON":             {before: string(asJSON)},
		"JSON with tabs":   {before: replaced(t, string(asJSON), `,"`, ",\n\t\"", "/var", `\/var`)},
		"a document start": {before: "---\n" + sample(t, "etcd.yaml") + "---\n"},
		"a repeated key":   {before: sample(t, "etcd.yaml", "    image:", "    image: older\n    image:")},
		"a shared image":   {sample(t, "etcd.yaml", "image: ", "image: &image ", "  hostNetwork:", sidecar("image: *image")), "image: " + oldImage},
		"a shared flag": {
			sample(t, "etcd.yaml", "- --snapshot", "- &count --snapshot", "  hostNetwork:", sidecar("args: [*count]")),
			"args: [--snapshot-count=10000]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := sample(t, "etcd.yaml", oldImage, newImage, "count=10000", "count=500")
			if test.sidecar != "" {
				want = replaced(t, want, "  hostNetwork:", sidecar(test.sidecar))
			}
			must.Equal(t, etcdIn(t, edit(t, test.before, manifest.Etcd, oldImage, nil)).Pod, etcdIn(t, test.before).Pod)

			got := edit(t, test.before, manifest.Etcd, newImage, flags{"snapshot-count": "500"})
			must.Equal(t, etcdIn(t, got).Pod, etcdIn(t, want).Pod)
			if strings.HasPrefix(got, "{") {
				t.Errorf("the kubelet would take this for JSON:\n%s", got)
			}
		})
	}
}

func TestEditRewritesFlagsWhereTheyAre(t *testing.T) {
	inArgs := func(args ...string) corev1.Container { return corev1.Container{Command: []string{"etcd"}, Args: args} }
	for name, test := range map[string]struct {
		before corev1.Container
		flags  flags
		want   corev1.Container
	}{
		"spellings stay":    {runs("etcd --a 1 -b --c -1"), flags{"a": "1", "b": "true", "c": "-1"}, runs("etcd --a 1 -b --c -1")},
		"two words change":  {runs("etcd --a -1 --b --c 3"), flags{"a": "2", "b": "false"}, runs("etcd --a=2 --b=false")},
		"repeats stay":      {runs("etcd --a=1 --a=2"), flags{"a": "2"}, runs("etcd --a=1 --a=2")},
		"repeats change":    {runs("etcd --a=1 --b=1 --a=2"), flags{"a": "1", "b": "1"}, runs("etcd --a=1 --b=1")},
		"args":              {inArgs("--b=1"), flags{"b": "2", "a": ""}, inArgs("--b=2", "--a=")},
		"args emptied":      {inArgs("--b=1"), flags{"a": "1"}, corev1.Container{Command: []string{"etcd", "--a=1"}, Args: []string{}}},
		"a variable stays":  {withEnv(runs("etcd"), "ETCD_A=1"), flags{"a": "1"}, withEnv(runs("etcd"), "ETCD_A=1")},
		"variables give in": {withEnv(runs("etcd"), "ETCD_A=1", "GOGC=50", "ETCD_B=1"), flags{"a": "2"}, withEnv(runs("etcd --a=2"), "GOGC=50")},
	} {
		t.Run(name, func(t *testing.T) {
			test.before.Name, test.before.Image, test.want.Name, test.want.Image = "main", oldImage, "main", newImage
			sidecar := withEnv(runs("etcdctl --a=1"), "ETCD_A=1")
			pod := podOf(sidecar, test.before)
			pod.Kind, pod.Name = "Pod", "etcd"
			content, err := yaml.Marshal(pod)
			if err == nil {
				content, err = manifest.Edit(content, manifest.Etcd, newImage, test.flags)
			}
			if err != nil {
				t.Fatal(err)
			}
			must.Equal(t, etcdIn(t, string(content)).Pod.Spec.Containers, []corev1.Container{sidecar, test.want})
		})
	}
}

func TestValuesReachEtcdAsTyped(t *testing.T) {
	// This is the kubelet's expansion, where every variable is set.
	reference := regexp.MustCompile(`\$\$|\$\([^)]*\)`)
	expand := func(match string) string {
		if match == "$$" {
			return "$"
		}
		return "expanded"
	}
	for _, before := range []string{sample(t, "etcd.yaml"), sample(t, "etcd.yaml", "--snapshot-count=10000", "'--snapshot-count=10000'")} {
		for _, typed := range []string{
			"$(X)", "$$", "$$(X)", "a$", "${X}", `"a"`, "it's", `\n`, "a #b", "a: b", "a:", "[a], {b}", " a ", "", "é\u2028", strings.Repeat("long  ", 40),
		} {
			edited := edit(t, before, manifest.Etcd, oldImage, etcdflags.Literal(flags{"snapshot-count": typed, "new": typed}))
			for _, flag := range []string{"snapshot-count", "new"} {
				must.Equal(t, reference.ReplaceAllStringFunc(etcdIn(t, edited).Flags[flag], expand), typed)
			}
		}
	}
}

func TestEditRejectsAScript(t *testing.T) {
	scripted := sample(t, "etcd.yaml", "    - etcd\n", "    - sh\n    - -c\n    - exec etcd \"$@\"\n    - --\n")
	_, err := manifest.Edit([]byte(scripted), manifest.Etcd, newImage, nil)
	failsWith(t, err, "a script starts etcd")
}

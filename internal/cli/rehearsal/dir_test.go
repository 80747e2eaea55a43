package rehearsal

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

// These constants are the files as the first release wrote them.
const (
	earlierRun        = "run-20260102-030405-123456"
	earlierKubeconfig = `apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: Y2E=
    server: https://127.0.0.1:40001
  name: etcdplan-rehearsal
contexts:
- context:
    cluster: etcdplan-rehearsal
    user: etcdplan-rehearsal
  name: etcdplan-rehearsal
current-context: etcdplan-rehearsal
kind: Config
users:
- name: etcdplan-rehearsal
  user:
    token: abc
`
	earlierMembers = `[
  {
    "name": "tour-1",
    "pid": 0,
    "clientURL": "https://127.0.0.1:40002",
    "dataDir": "/home/you/sandbox/` + earlierRun + `/default/tour-1/data"
  }
]
`
)

type folder struct {
	*testing.T
	path string
}

func (f folder) at(name string) string { return filepath.Join(f.path, name) }

func (f folder) put(name, content string) {
	must.Check(f, os.MkdirAll(filepath.Dir(f.at(name)), 0o700))
	must.Check(f, os.WriteFile(f.at(name), []byte(content), 0o600))
}

func (f folder) read(name string) string { return string(must.Have(os.ReadFile(f.at(name)))(f)) }

func (f folder) remove(names ...string) {
	for _, name := range names {
		must.Check(f, os.RemoveAll(f.at(name)))
	}
}

func (f folder) link(name string) {
	must.Check(f, os.Rename(f.at(name), f.at("elsewhere")))
	must.Check(f, os.Symlink(f.at("elsewhere"), f.at(name)))
}

func (f folder) content() map[string]string {
	content := map[string]string{}
	must.Check(f, fs.WalkDir(os.DirFS(f.path), ".", func(name string, entry fs.DirEntry, err error) error {
		if content[name] = entry.Type().String(); entry.Type().IsRegular() {
			content[name] = f.read(name)
		}
		return err
	}))
	return content
}

func issue(t *testing.T, issuer string) (ca string, pair pki.KeyPair) {
	authority := must.Have(pki.NewAuthority(issuer))(t)
	return string(authority.CertPEM()), must.Have(authority.Issue("etcdplan", nil))(t)
}

func earlierRehearsal(t *testing.T) folder {
	f := folder{t, t.TempDir()}
	ca, pair := issue(t, "etcdplan rehearsal")
	f.put("pki/ca.crt", ca)
	must.Check(t, pair.Write(f.at("pki"), "client"))
	f.put("kubeconfig", earlierKubeconfig)
	f.put("members.json", earlierMembers)
	f.put(earlierRun+"/etcdplan.log", "its log")
	return f
}

func TestADirectoryWithAnothersFilesIsLeftAsItIs(t *testing.T) {
	realCA, realPair := issue(t, "kubernetes")
	realConfig := strings.ReplaceAll(earlierKubeconfig, "etcdplan-rehearsal", "production")
	for name, test := range map[string]struct {
		change  func(folder)
		culprit string
	}{
		"a real kubeconfig":        {func(f folder) { f.put("kubeconfig", realConfig) }, "kubeconfig"},
		"a user merged in":         {func(f folder) { f.put("kubeconfig", earlierKubeconfig+"- {name: admin, user: {token: real}}\n") }, "kubeconfig"},
		"a user commented out":     {func(f folder) { f.put("kubeconfig", earlierKubeconfig+"# token: real\n") }, "kubeconfig"},
		"a real server":            {func(f folder) { f.put("kubeconfig", strings.Replace(earlierKubeconfig, "127.0.0.1", "192.0.2.1", 1)) }, "kubeconfig"},
		"a link to a kubeconfig":   {func(f folder) { f.link("kubeconfig") }, "kubeconfig"},
		"a link that leads astray": {func(f folder) { f.link("kubeconfig"); f.remove("elsewhere") }, "kubeconfig"},
		"a directory":              {func(f folder) { f.remove("kubeconfig"); f.put("kubeconfig/admin", realConfig) }, "kubeconfig"},
		"a pipe":                   {func(f folder) { f.remove("members.json"); must.Check(f, syscall.Mkfifo(f.at("members.json"), 0o600)) }, "members.json"},
		"etcdctl's members":        {func(f folder) { f.put("members.json", `{"members": []}`) }, "members.json"},
		"members with notes":       {func(f folder) { f.put("members.json", strings.Replace(earlierMembers, `"pid"`, `"note"`, 1)) }, "members.json"},
		"real members":             {func(f folder) { f.put("members.json", strings.Replace(earlierMembers, earlierRun, "etcd", 1)) }, "members.json"},
		"an empty list, alone":     {func(f folder) { f.remove(earlierRun); f.put("members.json", "[]\n") }, "members.json"},
		"a real CA":                {func(f folder) { f.put("pki/ca.crt", realCA) }, "pki/ca.crt"},
		"a bundle":                 {func(f folder) { f.put("pki/ca.crt", f.read("pki/ca.crt")+realCA) }, "pki/ca.crt"},
		"a real client":            {func(f folder) { must.Check(f, realPair.Write(f.at("pki"), "client")) }, "pki/client.crt"},
		"a real key":               {func(f folder) { f.put("pki/client.key", string(realPair.KeyPEM)) }, "pki/client.key"},
		"a link to a pki":          {func(f folder) { f.link("pki") }, "pki"},
		"a real pki":               {func(f folder) { f.remove("pki"); f.put("pki/sa.key", string(realPair.KeyPEM)) }, "pki"},
	} {
		t.Run(name, func(t *testing.T) {
			f := earlierRehearsal(t)
			test.change(f)
			before := f.content()
			if _, err := OpenDir(f.path); err == nil || !strings.HasPrefix(err.Error(), f.at(test.culprit)+" is not from a rehearsal") {
				t.Errorf("got %v, want %s refused", err, test.culprit)
			}
			if !maps.Equal(before, f.content()) {
				t.Error("the directory has changed")
			}
		})
	}
}

func TestAnEarlierRehearsalsDirectoryIsUsedAgain(t *testing.T) {
	for name, change := range map[string]func(folder){
		"as it was left":   func(folder) {},
		"with no member":   func(f folder) { f.put("members.json", "[]\n") },
		"without its runs": func(f folder) { f.remove(earlierRun) },
		"without its pki":  func(f folder) { f.remove("pki") },
		"with a namespace": func(f folder) {
			f.put("kubeconfig", strings.Replace(earlierKubeconfig, "    user: etcdplan", "    namespace: mine\n    user: etcdplan", 1))
		},
		"with more files": func(f folder) { f.put("pki/mine.key", "mine"); f.put("plan.yaml", "mine") },
	} {
		t.Run(name, func(t *testing.T) {
			f := earlierRehearsal(t)
			change(f)
			before := f.content()
			for range 2 {
				dir := must.Have(OpenDir(f.path))(t)
				ca, pair := issue(t, authorityName)
				must.Check(t, dir.writeCredentials([]byte(ca), pair))
				must.Check(t, dir.write(membersFile, []byte("[]\n")))
				must.Check(t, dir.Close())
				if f.read(caFile) != ca || f.read(keyFile) != string(pair.KeyPEM) {
					t.Error("the credentials are not this run's")
				}
			}
			after := f.content()
			for name, content := range before {
				if ownFiles[name] == nil && after[name] != content {
					t.Errorf("%s has changed", name)
				}
			}
		})
	}
}

func TestAFileThatComesDuringARehearsalStays(t *testing.T) {
	f := earlierRehearsal(t)
	dir := must.Have(OpenDir(f.path))(t)
	defer func() { must.Check(t, dir.Close()) }()
	f.put("members.json", "mine")
	if err := dir.write(membersFile, []byte(earlierMembers)); err == nil || f.read("members.json") != "mine" {
		t.Errorf("got %v, and the file holds %q", err, f.read("members.json"))
	}
}

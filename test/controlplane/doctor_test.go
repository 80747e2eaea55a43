package controlplane

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdplan/etcdplan/internal/cli/doctor"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/test/must"
)

// diagnosis is the report of one run.
type diagnosis struct {
	t *testing.T
	doctor.Report
}

// diagnose runs doctor on the node, and checks its exit code. The node has no kubeconfig.
func (n *node) diagnose(code int, arguments ...string) diagnosis {
	n.t.Helper()
	said := n.begin(append([]string{"doctor", "-o", "json"}, arguments...)...).ends(code)
	// The progress comes first.
	d := diagnosis{t: n.t}
	must.Check(n.t, json.NewDecoder(strings.NewReader(said[max(strings.Index(said, "{\n"), 0):])).Decode(&d.Report))
	n.t.Log(d)
	for _, f := range d.Findings {
		if (f.Fix == "") != (f.Result == doctor.OK) {
			n.t.Errorf("only a check that has passed may lack a fix: %+v", f)
		}
	}
	return d
}

func (d diagnosis) String() string { return "\n" + strings.Join(d.Lines(), "\n") }

// has checks that one finding has this result and check, and has each part in its subjects, its message or its fix.
func (d diagnosis) has(result doctor.Result, check doctor.Check, parts ...string) diagnosis {
	d.t.Helper()
	if !slices.ContainsFunc(d.Findings, func(f doctor.Finding) bool {
		text := fmt.Sprintf("%s: %s %s", strings.Join(f.Subjects, ", "), f.Message, f.Fix)
		return f.Result == result && f.Check == check && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	}) {
		d.t.Errorf("there is no finding %s %s with %q", result, check, parts)
	}
	return d
}

func (d diagnosis) offersNoRecovery() {
	d.t.Helper()
	if strings.Contains(d.String(), "etcdplan recover") {
		d.t.Error("the report offers a recovery")
	}
}

// files returns the name, the size and the time of each of the node's files.
func (n *node) files() (all []string) {
	must.Check(n.t, filepath.Walk(filepath.Join(n.DataDir, "../../.."), func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			all = append(all, fmt.Sprint(path, info.Size(), info.ModTime()))
		}
		return err
	}))
	return all
}

// crash runs etcd from the manifest until it exits, and keeps its log as a kubelet does after three restarts.
func (n *node) crash() {
	program := must.Have(manifest.ParseProgram([]byte(n.read(n.ManifestsDir, "etcd.yaml")), manifest.Etcd))(n.t)
	cmd := n.etcdCommand(program)
	cmd.Args = append(cmd.Args, "--log-level=info")
	_, log, err := child.Output(n.t.Context(), cmd)
	if err == nil {
		n.t.Fatal("etcd has not failed")
	}
	n.write(filepath.Join(n.PodLogsDir, "kube-system_etcd-"+n.Node+"_uid", "etcd"), "3.log", string(log))
}

// expire replaces a certificate with one for the same key that has expired.
func (n *node) expire(name string) {
	load := func(name string) tls.Certificate {
		return must.Have(tls.LoadX509KeyPair(filepath.Join(n.PKIDir, name+".crt"), filepath.Join(n.PKIDir, name+".key")))(n.t)
	}
	ca, leaf := load("ca"), load(name).Leaf
	leaf.NotAfter = time.Now().Add(-time.Minute)
	signed := must.Have(x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey))(n.t)
	n.write(n.PKIDir, name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})))
}

func TestDoctorLeadsFromALostQuorumToItsRecovery(t *testing.T) {
	t.Parallel()
	p := newPlane(t, 3)
	n1, n2, n3 := p.nodes[0], p.nodes[1], p.nodes[2]
	n1.put("kept", "")
	n1.diagnose(0).has(doctor.OK, doctor.Quorum, "3 of 3", "survives 1 failure").has(doctor.OK, doctor.Clocks).has(doctor.OK, doctor.Database, "0% of the quota").
		has(doctor.OK, doctor.Certificates, "4 certificates").has(doctor.Skipped, doctor.APIServer, "no kubeconfig")

	n3.cutPower()
	n1.awaitQuorum()
	n1.diagnose(1, "--local").has(doctor.Problem, doctor.Quorum, "n3: the member does not answer", "one more failure", "`etcdplan replace n3`").offersNoRecovery()

	// The kubelet on n3 is back, but etcd's database is damaged.
	n3.write(n3.DataDir, "member/snap/db", strings.Repeat("x", 1<<16))
	n3.crash()
	before := n3.files()
	n3.diagnose(1, "--local").has(doctor.Problem, doctor.Members, "keeps exiting, after 3 restarts", "invalid database", "`etcdplan replace n3`").
		has(doctor.OK, doctor.Quorum, "has a quorum").offersNoRecovery()
	if after := n3.files(); !slices.Equal(after, before) {
		t.Errorf("the node's files have changed from\n%q\nto\n%q", before, after)
	}

	n2.cutPower()
	lost := n1.diagnose(1, "--local").has(doctor.Problem, doctor.Quorum, "needs 2 of 3", "n2 does not answer", "--stopped=n2,n3", "the log of n1")
	// The command in the report has every flag that this node needs.
	words := strings.Fields(regexp.MustCompile("`etcdplan (recover [^`]*)`").FindStringSubmatch(lost.Next)[1])
	n1.run(append(words, "--yes")...).ends(0, "Recovered")
	n1.expectNewCluster("kept")
	n1.diagnose(0, "--local").has(doctor.OK, doctor.Quorum, "1 of 1")
}

func TestDoctorNamesWhatIsWrongWithAMember(t *testing.T) {
	t.Parallel()
	n := newPlane(t, 1).nodes[0]
	// The standby would cure the alarm.
	n.cutPower()
	n.syncs = true
	n.start(false)
	n.put("key", "")

	client := n.keys()
	defer func() { _ = client.Close() }()
	for range 100 {
		must.Have(client.Put(t.Context(), "key", ""))(t)
	}
	must.Have(pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(t.Context(), &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1}))(t)
	full := n.diagnose(1, "--local").has(doctor.Problem, doctor.Database, "NOSPACE", "`etcdplan quota 4GiB --manifests-dir=")
	// The result depends on this machine's disk.
	if !strings.Contains(full.String(), "the syncs of the log") && !strings.Contains(full.String(), "the commits to the database") {
		t.Error("the disk's latency is not judged")
	}

	valid := n.read(n.PKIDir, "server.crt")
	n.expire("server")
	n.diagnose(1, "--local").has(doctor.Problem, doctor.Certificates, "n1: server.crt expired", "`etcdplan renew-certificates --manifests-dir=").offersNoRecovery()
	n.write(n.PKIDir, "server.crt", valid)

	n.cutPower()
	content := n.read(n.ManifestsDir, "etcd.yaml")
	n.write(n.ManifestsDir, "etcd.yaml", strings.Replace(content, "--election-timeout", "--no-such-flag", 1))
	n.crash()
	// With no --data-dir and no --pki-dir, the command takes both from the manifest.
	n.run("doctor", "--local", "--manifests-dir", n.ManifestsDir, "--state-dir", n.StateDir, "--pod-logs-dir", n.PodLogsDir).ends(1,
		"Problem  Members       n1: etcd keeps exiting, after 3 restarts: flag provided but not defined: -no-such-flag\n",
		"Fix: Correct that flag in "+filepath.Join(n.ManifestsDir, "etcd.yaml"), "n1 has its data", "recover only if they cannot start", "4 certificates")

	// A wrong directory is no fault of the manifest, of the data or of the certificates.
	n.write(n.ManifestsDir, "etcd.yaml", content)
	withoutDirs := []string{"doctor", "--local", "--manifests-dir", n.ManifestsDir, "--state-dir", n.StateDir, "--pod-logs-dir", n.PodLogsDir}
	n.run(append(withoutDirs, "--data-dir", t.TempDir(), "--pki-dir", t.TempDir())...).ends(1,
		"Leave etcd.yaml alone", "`--data-dir="+n.DataDir+"`", "`--pki-dir="+n.PKIDir+"`", "\n2 problems, 0 warnings")

	n.write(n.ManifestsDir, "etcd.yaml.bak", content)
	n.diagnose(1, "--local").has(doctor.Problem, doctor.Manifests, "may run etcd.yaml.bak in place of etcd.yaml")
	for _, file := range []string{"etcd.yaml.bak", "etcd.yaml"} {
		must.Check(t, os.Remove(filepath.Join(n.ManifestsDir, file)))
	}
	n.diagnose(1, "--local").has(doctor.Problem, doctor.Manifests, "no manifest", "Put etcd.yaml back")

	// With no manifest, the directories come from the agent's newest copy.
	n.write(n.StateDir, "journal.json", fmt.Sprintf(`{"format": 1, "incarnation": "first", "managed": true,
		"member": {"hadData": true, "peer": {"id": "a1", "name": "n1", "clientURL": "https://%[1]s:2379", "peerURL": "https://%[1]s:2380"}}}`, n.Address))
	backups := filepath.Join(n.StateDir, "backups")
	must.Check(t, os.RemoveAll(backups))
	n.write(backups, "20300101T000000.000Z-etcd.yaml", strings.ReplaceAll(content, n.DataDir, t.TempDir()))
	n.write(backups, "20300102T000000.000Z-etcd.yaml", content)
	copied := n.run(withoutDirs...).ends(1, "20300102T000000.000Z-etcd.yaml", "4 certificates")
	if wrong := regexp.MustCompile("data in .* is gone|etcdplan (recover|replace)|--data-dir").FindString(copied); wrong != "" {
		t.Errorf("the data is intact, but the report says %q:\n%s", wrong, copied)
	}

	n.run("doctor", "--local", "--manifests-dir", t.TempDir()).ends(2, "run the command on a control-plane node")
	n.begin("doctor", "--local", "--pods").ends(2, "--local asks no API server")
}

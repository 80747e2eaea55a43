package agent

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestBackupDirHoldsOnlyCurrentClientCredentials(t *testing.T) {
	h := newHost(t)
	h.write(h.pkiPath("ca.key"), "the CA's key")
	dir := h.report(v1.EtcdMemberSpec{}).BackupDir
	expect(t, "the directory", dir, filepath.Join(h.StateDir, "backup"))
	inside := func() []string { return must.Have(fs.Glob(os.DirFS(dir), "*/*"))(t) }
	expect(t, "the files", inside(), []string{"client/ca.crt", "client/tls.crt", "client/tls.key"})
	expect(t, "the spool's mode", must.Have(os.Stat(filepath.Join(dir, "spool")))(t).Mode(), fs.ModeDir|0o700)

	key := filepath.Join(dir, "client", "tls.key")
	before := must.Have(os.Stat(key))(t)
	expect(t, "the key's mode", before.Mode(), 0o600)
	h.report(v1.EtcdMemberSpec{})
	expect(t, "whether the key was left alone", os.SameFile(before, must.Have(os.Stat(key))(t)), true)

	renewed := must.Have(must.Have(pki.NewAuthority("etcd-ca"))(t).Issue("n1", nil))(t)
	h.must(renewed.Write(h.PKIDir, "healthcheck-client"))
	h.report(v1.EtcdMemberSpec{})
	expect(t, "the key", must.Have(os.ReadFile(key))(t), renewed.KeyPEM)
	expect(t, "the certificate", must.Have(os.ReadFile(filepath.Join(dir, "client", "tls.crt")))(t), renewed.CertPEM)

	expect(t, "a released node's directory", h.report(v1.EtcdMemberSpec{Released: true}).BackupDir, "")
	expect(t, "a released node's files", inside(), nil)
}

package rehearsal

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/runtime/process"
)

const (
	authorityName = "etcdplan rehearsal"
	runPattern    = "run-[0-9]*-[0-9]*-[0-9]*"

	kubeconfigFile, membersFile, pkiDir = "kubeconfig", "members.json", "pki"
	caFile, certFile, keyFile           = "pki/ca.crt", "pki/client.crt", "pki/client.key"

	// maxOwnFile is far above any file that a rehearsal writes here.
	maxOwnFile = 1 << 20
)

// ownFiles are all that a rehearsal writes outside its run's directory. Each is known by its
// content, since a marker beside a file says nothing of what was put in its place since.
var ownFiles = map[string]func(d *Dir, content []byte) bool{
	kubeconfigFile: func(_ *Dir, content []byte) bool { return apiserver.IsKubeconfig(content) },
	membersFile:    isOurMemberList,
	caFile:         isOurCertificate,
	certFile:       isOurCertificate,
	keyFile:        isOurKey,
}

// refuseOthersFiles fails if a rehearsal would write where something else is.
func (d *Dir) refuseOthersFiles() error {
	if err := d.refuseOthersPKI(); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ownFiles)) {
		if err := d.refuseOthersFile(name); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dir) refuseOthersFile(name string) error {
	path := filepath.Join(d.Path, name)
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > maxOwnFile:
		return notOurs(path)
	}
	content, err := os.ReadFile(path)
	if err == nil && !ownFiles[name](d, content) {
		return notOurs(path)
	}
	return err
}

// refuseOthersPKI keeps a rehearsal's CA from being written through a link, or among a real cluster's keys.
func (d *Dir) refuseOthersPKI() error {
	if info, err := os.Lstat(d.PKI()); err == nil && !info.IsDir() {
		return notOurs(d.PKI())
	}
	entries, _ := os.ReadDir(d.PKI()) // if it cannot be read, neither can its files
	ours := func(entry fs.DirEntry) bool { return ownFiles[filepath.Join(pkiDir, entry.Name())] != nil }
	if len(entries) > 0 && !slices.ContainsFunc(entries, ours) {
		return notOurs(d.PKI())
	}
	return nil
}

func notOurs(path string) error {
	return fmt.Errorf("%s is not from a rehearsal, and would be overwritten", path)
}

// isOurCertificate is false for a bundle, and for one with anything else in its file.
func isOurCertificate(_ *Dir, content []byte) bool {
	certs, err := certutil.ParseCertsPEM(content)
	if err != nil || certs[0].Issuer.String() != "CN="+authorityName {
		return false
	}
	alone, err := certutil.EncodeCertificates(certs[0])
	return err == nil && bytes.Equal(alone, content)
}

// isOurKey goes by the certificate beside it, which is checked first.
func isOurKey(d *Dir, content []byte) bool {
	cert, _ := os.ReadFile(filepath.Join(d.Path, certFile)) // without it, the pair fails
	_, err := tls.X509KeyPair(cert, content)
	return err == nil && bytes.Count(content, []byte("-----BEGIN")) == 1
}

func isOurMemberList(d *Dir, content []byte) bool {
	var members []process.Member
	if json.Unmarshal(content, &members) != nil || !bytes.Equal(encodeMembers(members), content) {
		return false
	}
	isRun := func(name string) bool {
		matches, _ := filepath.Match(runPattern, name) // the pattern is valid
		return matches
	}
	if len(members) == 0 {
		// Anyone may have written an empty list, so it counts only beside a run.
		entries, _ := os.ReadDir(d.Path)
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.IsDir() && isRun(entry.Name()) })
	}
	return !slices.ContainsFunc(members, func(m process.Member) bool {
		return !slices.ContainsFunc(strings.Split(m.DataDir, string(filepath.Separator)), isRun)
	})
}

func encodeMembers(members []process.Member) []byte {
	encoded, _ := json.MarshalIndent(members, "", "  ") // plain data always encodes
	return append(encoded, '\n')
}

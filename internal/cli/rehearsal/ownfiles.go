package rehearsal

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process"
)

const (
	authorityName = "etcdplan rehearsal"
	runPattern    = "run-[0-9]*-[0-9]*-[0-9]*"

	kubeconfigFile, membersFile, pkiDir = "kubeconfig", "members.json", "pki"
	caFile, certFile, keyFile           = "pki/ca.crt", "pki/client.crt", "pki/client.key"

	// maxOwnFile is a size in bytes, far above that of any of ownFiles.
	maxOwnFile = 1 << 20
)

// ownFiles lists the files that a rehearsal writes outside its run's directory, each with a function that recognizes
// its content. A marker file would not do, because someone may have replaced the marked file since.
var ownFiles = map[string]func(d *Dir, content []byte) bool{
	kubeconfigFile: func(_ *Dir, content []byte) bool { return apiserver.IsKubeconfig(content) },
	membersFile:    isOwnMemberList,
	caFile:         isOwnCertificate,
	certFile:       isOwnCertificate,
	keyFile:        isOwnKey,
}

// checkOwnFiles fails if a rehearsal would overwrite a file that no rehearsal wrote.
func (d *Dir) checkOwnFiles() error {
	if err := d.checkOwnPKI(); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ownFiles)) {
		if err := d.checkOwnFile(name); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dir) checkOwnFile(name string) error {
	path := filepath.Join(d.Path, name)
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > maxOwnFile:
		return foreignFileError(path)
	}
	content, err := os.ReadFile(path)
	if err == nil && !ownFiles[name](d, content) {
		return foreignFileError(path)
	}
	return err
}

// checkOwnPKI fails if pki is not a directory, or if it holds only other files. A rehearsal's CA must not be
// written through a link, or among a real cluster's keys.
func (d *Dir) checkOwnPKI() error {
	if info, err := os.Lstat(d.PKI()); err == nil && !info.IsDir() {
		return foreignFileError(d.PKI())
	}
	entries, _ := os.ReadDir(d.PKI()) // if it cannot be read, neither can its files
	isOwn := func(entry fs.DirEntry) bool { return ownFiles[filepath.Join(pkiDir, entry.Name())] != nil }
	if len(entries) > 0 && !slices.ContainsFunc(entries, isOwn) {
		return foreignFileError(d.PKI())
	}
	return nil
}

func foreignFileError(path string) error {
	return fmt.Errorf("%s is not from a rehearsal, and would be overwritten", path)
}

// isOwnCertificate reports whether content is a certificate from a rehearsal's CA, or the CAs of a rotation, and nothing else.
func isOwnCertificate(_ *Dir, content []byte) bool {
	trust, err := pki.ParseTrust(content)
	isForeign := func(cert *x509.Certificate) bool { return cert.Issuer.CommonName != authorityName }
	return err == nil && len(trust.Own) == 1 && !slices.ContainsFunc(trust.Certificates(), isForeign) && bytes.Equal(trust.PEM(), content)
}

// isOwnKey reports whether content is the key of client.crt, and nothing else. The caller checks client.crt first.
func isOwnKey(d *Dir, content []byte) bool {
	cert, _ := os.ReadFile(filepath.Join(d.Path, certFile)) // without it, the pair fails
	_, err := tls.X509KeyPair(cert, content)
	return err == nil && bytes.Count(content, []byte("-----BEGIN")) == 1
}

func isOwnMemberList(d *Dir, content []byte) bool {
	var members []process.Member
	if json.Unmarshal(content, &members) != nil || !bytes.Equal(encodeMembers(members), content) {
		return false
	}
	isRun := func(name string) bool {
		matches, _ := filepath.Match(runPattern, name) // the pattern is valid
		return matches
	}
	if len(members) == 0 {
		// Any program may have written an empty list, so it counts only beside a run's directory.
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

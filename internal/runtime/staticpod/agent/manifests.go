package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// These are the files that kubeadm writes, and the prefix of the agent's own manifests.
const (
	etcdFile      = "etcd.yaml"
	apiServerFile = "kube-apiserver.yaml"
	ownPrefix     = "etcdplan-"
)

// staticPod is a parsed manifest that runs etcd or the API server.
type staticPod struct {
	File    string
	Content []byte
	*manifest.Program
}

func (f *staticPod) isLegacy() bool { return f.File != etcdFile }

func (s manifestFile) parse(program string) (*staticPod, error) {
	parsed, err := manifest.ParseProgram(s.Content, program)
	if err != nil {
		return nil, err
	}
	return &staticPod{s.File, s.Content, parsed}, nil
}

// directory is the manifests directory as the kubelet would read it.
type directory struct {
	// etcd is kubeadm's manifest, or else a legacy manifest.
	etcd, apiServer *staticPod
	// reappeared are legacy manifests that are back beside the manifest that replaced them.
	reappeared []*staticPod
	// contents has every file, by name. It is nil if any could not be read.
	contents map[string][]byte
	faults   []error
}

func (d *directory) addFault(err error) {
	if err != nil {
		d.faults = append(d.faults, err)
	}
}

func (a *agent) readManifests() directory {
	var dir directory
	files, err := a.readFiles()
	if err != nil {
		dir.addFault(err)
		return dir
	}

	dir.contents = map[string][]byte{}
	parsed := map[string]parsedFile{}
	var others []*staticPod
	for _, file := range files {
		known := a.parse(file)
		dir.contents[file.File], parsed[file.File] = file.Content, known
		switch {
		case file.File == etcdFile:
			dir.etcd = a.kubeadmPod(&dir, known, manifest.Etcd)
		case file.File == apiServerFile:
			dir.apiServer = a.kubeadmPod(&dir, known, manifest.APIServer)
		case known.err == nil:
			others = append(others, &staticPod{file.File, file.Content, &manifest.Program{Pod: known.pod}})
		}
	}
	a.parsed = parsed
	for _, other := range others {
		a.classify(&dir, other)
	}
	if dir.etcd != nil {
		dir.addFault(a.manageable(dir.etcd))
	}
	return dir
}

func (a *agent) readFiles() ([]manifestFile, error) {
	entries, err := os.ReadDir(a.ManifestsDir)
	if err != nil {
		return nil, err
	}
	var files []manifestFile
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || strings.HasPrefix(name, ".") || strings.HasPrefix(name, ownPrefix) {
			continue
		}
		content, err := os.ReadFile(a.manifestPath(name))
		if err == nil {
			files = append(files, manifestFile{File: name, Content: content})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

type parsedFile struct {
	manifestFile
	pod *corev1.Pod
	err error
}

func (a *agent) parse(file manifestFile) parsedFile {
	if known, ok := a.parsed[file.File]; ok && bytes.Equal(known.Content, file.Content) {
		return known
	}
	pod, err := manifest.Parse(file.Content)
	return parsedFile{file, pod, err}
}

// kubeadmPod returns the pod in one of kubeadm's files. If the file does not run the named program, it records
// a fault and returns nil.
func (a *agent) kubeadmPod(dir *directory, file parsedFile, name string) *staticPod {
	if file.err != nil {
		dir.addFault(fmt.Errorf("%s cannot be parsed (%w)", a.manifestPath(file.File), file.err))
		return nil
	}
	program := manifest.Find(file.pod, name)
	if program == nil {
		dir.addFault(fmt.Errorf("no container in %s runs %s", a.manifestPath(file.File), name))
		return nil
	}
	return &staticPod{file.File, file.Content, program}
}

// classify decides whether a file that is not kubeadm's runs the node's etcd, or conflicts with a manifest. It
// goes by the content, since the file may have any name.
func (a *agent) classify(dir *directory, other *staticPod) {
	program := manifest.Find(other.Pod, manifest.Etcd)
	isNodesEtcd := program != nil && (program.KeepsDataIn(a.DataDir) || program.HoldsClientPort())
	if isNodesEtcd {
		other.Program = program
	}
	_, hasKubeadms := dir.contents[etcdFile]
	legacyBackup := a.journal.Member.Legacy

	switch {
	case isNodesEtcd && !hasKubeadms && dir.etcd == nil:
		dir.etcd = other
	case isNodesEtcd && hasKubeadms && legacyBackup != nil && dir.etcd != nil && (other.File == legacyBackup.File || !samePod(other.Pod, dir.etcd)):
		dir.reappeared = append(dir.reappeared, other)
	case (isNodesEtcd && dir.etcd != nil) || samePod(other.Pod, dir.etcd):
		dir.addFault(a.conflictError(other, dir.etcd))
	case samePod(other.Pod, dir.apiServer):
		dir.addFault(a.conflictError(other, dir.apiServer))
	}
}

func samePod(pod *corev1.Pod, as *staticPod) bool {
	return as != nil && pod.Name == as.Pod.Name && pod.Namespace == as.Pod.Namespace
}

func (a *agent) conflictError(other, of *staticPod) error {
	return fmt.Errorf("the kubelet may run %s in place of %s, so move the first file out of %s", other.File, of.File, a.ManifestsDir)
}

// otherDataDirError is a fault of the agent's flag, and not of the manifest.
type otherDataDirError struct{ error }

func (a *agent) manageable(etcd *staticPod) error {
	switch {
	case etcd.Flags["config-file"] != "":
		return fmt.Errorf("%s configures etcd by a file, and only flags can be managed", etcd.File)
	case !etcd.KeepsDataIn(a.DataDir):
		return otherDataDirError{fmt.Errorf("%s keeps etcd's data elsewhere than in %s, which is the agent's --data-dir", etcd.File, a.DataDir)}
	case etcd.Scripted && !etcd.isLegacy():
		return fmt.Errorf("a script starts etcd in %s; under another name, the file would be taken over as another tool's manifest", etcd.File)
	default:
		return nil
	}
}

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

// The files that kubeadm writes, and the prefix of the agent's own.
const (
	etcdFile      = "etcd.yaml"
	apiServerFile = "kube-apiserver.yaml"
	ownPrefix     = "etcdplan-"
)

// found is a manifest that runs a program of interest.
type found struct {
	File    string
	Content []byte
	*manifest.Program
}

func (f *found) isLegacy() bool { return f.File != etcdFile }

func (s side) parse(program string) (*found, error) {
	parsed, err := manifest.ParseProgram(s.Content, program)
	if err != nil {
		return nil, err
	}
	return &found{s.File, s.Content, parsed}, nil
}

// directory is what the kubelet would make of the manifests directory.
type directory struct {
	// etcd is kubeadm's manifest, or else a legacy one.
	etcd, apiServer *found
	// reappeared are legacy manifests that are back beside the one that replaced them.
	reappeared []*found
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
	var others []*found
	for _, file := range files {
		known := a.parse(file)
		dir.contents[file.File], parsed[file.File] = file.Content, known
		switch {
		case file.File == etcdFile:
			dir.etcd = a.kubeadms(&dir, known, manifest.Etcd)
		case file.File == apiServerFile:
			dir.apiServer = a.kubeadms(&dir, known, manifest.APIServer)
		case known.err == nil:
			others = append(others, &found{file.File, file.Content, &manifest.Program{Pod: known.pod}})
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

func (a *agent) readFiles() ([]side, error) {
	entries, err := os.ReadDir(a.ManifestsDir)
	if err != nil {
		return nil, err
	}
	var files []side
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || strings.HasPrefix(name, ".") || strings.HasPrefix(name, ownPrefix) {
			continue
		}
		content, err := os.ReadFile(a.manifestPath(name))
		if err == nil {
			files = append(files, side{File: name, Content: content})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

type parsedFile struct {
	side
	pod *corev1.Pod
	err error
}

func (a *agent) parse(file side) parsedFile {
	if known, found := a.parsed[file.File]; found && bytes.Equal(known.Content, file.Content) {
		return known
	}
	pod, err := manifest.Parse(file.Content)
	return parsedFile{file, pod, err}
}

// kubeadms is nil, with a fault, unless the file runs the program that its name promises.
func (a *agent) kubeadms(dir *directory, file parsedFile, name string) *found {
	if file.err != nil {
		dir.addFault(fmt.Errorf("%s cannot be parsed (%w)", a.manifestPath(file.File), file.err))
		return nil
	}
	program := manifest.Find(file.pod, name)
	if program == nil {
		dir.addFault(fmt.Errorf("no container in %s runs %s", a.manifestPath(file.File), name))
		return nil
	}
	return &found{file.File, file.Content, program}
}

// classify finds what another file means for etcd. Its name says nothing.
func (a *agent) classify(dir *directory, other *found) {
	program := manifest.Find(other.Pod, manifest.Etcd)
	isOurEtcd := program != nil && (program.KeepsDataIn(a.DataDir) || program.HoldsClientPort())
	if isOurEtcd {
		other.Program = program
	}
	_, hasKubeadms := dir.contents[etcdFile]
	setAside := a.journal.Member.Legacy

	switch {
	case isOurEtcd && !hasKubeadms && dir.etcd == nil:
		dir.etcd = other
	case isOurEtcd && hasKubeadms && setAside != nil && dir.etcd != nil && (other.File == setAside.File || !samePod(other.Pod, dir.etcd)):
		dir.reappeared = append(dir.reappeared, other)
	case isOurEtcd && dir.etcd != nil || samePod(other.Pod, dir.etcd):
		dir.addFault(a.rival(other, dir.etcd))
	case samePod(other.Pod, dir.apiServer):
		dir.addFault(a.rival(other, dir.apiServer))
	}
}

func samePod(pod *corev1.Pod, as *found) bool {
	return as != nil && pod.Name == as.Pod.Name && pod.Namespace == as.Pod.Namespace
}

func (a *agent) rival(other, of *found) error {
	return fmt.Errorf("the kubelet may run %s in place of %s, so it must leave %s", other.File, of.File, a.ManifestsDir)
}

func (a *agent) manageable(etcd *found) error {
	switch {
	case etcd.Flags["config-file"] != "":
		return fmt.Errorf("%s configures etcd by a file, and only flags can be managed", etcd.File)
	case !etcd.KeepsDataIn(a.DataDir):
		return fmt.Errorf("%s keeps etcd's data elsewhere than in %s, which is the agent's --data-dir", etcd.File, a.DataDir)
	case etcd.Scripted && !etcd.isLegacy():
		return fmt.Errorf("a script starts etcd in %s; under another name, the file would be taken over as a legacy manifest", etcd.File)
	default:
		return nil
	}
}

package bugreport

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

const (
	largestFile = 4 << 20
	// mostFiles limits the list of a directory's files.
	mostFiles = 500
)

// Node says where a control-plane node keeps its files.
type Node struct {
	ManifestsDir, DataDir, StateDir, PodLogsDir string
	ManagerNamespace                            string
}

// ReadNode adds this machine's files, if it is a control-plane node. It needs no API server.
func (r *Report) ReadNode(node Node) {
	before := r.Files()
	for _, name := range r.entries(node.ManifestsDir) {
		if strings.Contains(name, "etcd") || strings.Contains(name, "kube-apiserver") {
			r.readFile(path.Join("node/manifests", name), filepath.Join(node.ManifestsDir, name))
		}
	}
	for _, dir := range []string{"", "cure"} {
		for _, name := range r.entries(filepath.Join(node.StateDir, dir)) {
			if base, isJSON := strings.CutSuffix(name, ".json"); isJSON {
				r.readFile(path.Join("node/agent", dir, base+".yaml"), filepath.Join(node.StateDir, dir, name))
			}
		}
	}
	if r.Files() == before {
		return
	}

	r.addObject("node/files.yaml", append(r.listFiles(node.DataDir), r.listFiles(node.StateDir)...))
	for _, pod := range r.entries(node.PodLogsDir) {
		if !strings.HasPrefix(pod, "kube-system_etcd") && !strings.HasPrefix(pod, node.ManagerNamespace+"_") {
			continue
		}
		for _, container := range r.entries(filepath.Join(node.PodLogsDir, pod)) {
			for _, run := range r.entries(filepath.Join(node.PodLogsDir, pod, container)) {
				// The kubelet compresses the older parts of a long log.
				if file := path.Join("node/logs", pod, container, run); strings.HasSuffix(run, ".log") {
					r.readLog(file, filepath.Join(node.PodLogsDir, pod, container, run))
				}
			}
		}
	}
}

// missOnNode records a file that could not be read. A file that does not exist is not missed.
func (r *Report) missOnNode(file string, err error) {
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run the command as root", fs.ErrPermission)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.Miss(file, err)
	}
}

func (r *Report) entries(dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	r.missOnNode(dir, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (r *Report) readFile(file, source string) {
	var fields object
	content, err := readSmall(source)
	if err == nil {
		// The parser's error may quote the file.
		if content, err = yaml.YAMLToJSON(content); err != nil || decode(string(content), &fields) != nil {
			err = errors.New("the file is not a valid YAML or JSON object")
		}
	}
	if r.missOnNode(source, err); err == nil {
		r.addObject(file, fields)
	}
}

func readSmall(file string) ([]byte, error) {
	if info, err := os.Stat(file); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > largestFile {
		return nil, fmt.Errorf("it is not a file of at most %d MiB", largestFile>>20)
	}
	return os.ReadFile(file)
}

func (r *Report) readLog(file, source string) {
	text, err := logs.ReadTail(source, logBytes)
	if r.missOnNode(source, err); err == nil {
		r.addLog(file, text)
	}
}

// listFiles lists the names, sizes and times of the files under a directory. It opens none of them.
func (r *Report) listFiles(dir string) (files []any) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error { // the function returns no error
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if r.missOnNode(filepath.Join(dir, name), err); err == nil {
			files = append(files, object{"path": filepath.Join(dir, name), "bytes": info.Size(), "modified": info.ModTime().UTC()})
		}
		if len(files) == mostFiles {
			return fs.SkipAll
		}
		return nil
	})
	return files
}

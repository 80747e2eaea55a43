package agent

import (
	"os"
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
)

// The test calls findDirs alone, since a whole inspection would read the machine's own /var/lib/etcd.
func TestAnInspectionDoubtsADirectoryThatNoManifestShows(t *testing.T) {
	h := newHost(t)
	data := h.DataDir
	find := func(flag string) []inspection.Doubt {
		h.DataDir = flag
		return h.findDirs()
	}
	wrong := []inspection.Doubt{{Flag: "data-dir", Read: "/var/lib/etcd", Used: data}}
	expect(t, "the doubts with a manifest", find(""), nil)
	expect(t, "the doubts of a wrong flag", find("/var/lib/etcd"), wrong)

	h.must(os.Remove(h.manifestPath(etcdFile)))
	expect(t, "the doubts of a flag alone", find(data), nil)
	found := inspection.Node{Data: inspection.Data{Lost: true}}
	h.applyDoubts(find(""), &found)
	expect(t, "the doubts of a guess", found.Doubts, []inspection.Doubt{{Flag: "data-dir", Read: "/var/lib/etcd"}})
	expect(t, "the data in a guessed directory", found.Data, inspection.Data{})

	h.must(h.backUp(etcdFile, []byte(h.original)))
	expect(t, "the doubts with a backup", find(""), nil)
	expect(t, "the backup's directory", h.DataDir, data)
	expect(t, "the doubts of a person's flag", find("/var/lib/etcd"), nil)
	h.Pod = "agent"
	expect(t, "the doubts of an agent's flag", find("/var/lib/etcd"), wrong)
}

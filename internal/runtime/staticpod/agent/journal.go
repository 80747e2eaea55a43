package agent

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
)

const journalFormat = 1

// journal is what the agent keeps on the host. Every later release must be able to read it.
type journal struct {
	Format      int    `json:"format"`
	Incarnation string `json:"incarnation"`
	// Managed outlasts the plan and the EtcdMember. Only a release ends it.
	Managed bool `json:"managed,omitempty"`

	Sequence int64      `json:"sequence,omitempty"`
	Outcome  v1.Outcome `json:"outcome,omitempty"`
	Detail   string     `json:"detail,omitempty"`
	// RestoredSequence is what Sequence rises to, once a restored member knows its new cluster.
	// That has the planner rebuild the journal that came back with the snapshot.
	RestoredSequence int64 `json:"restoredSequence,omitempty"`

	// BeforeRestore is what the member was last set to run before the host was restored.
	BeforeRestore *v1.MemberConfig `json:"beforeRestore,omitempty"`

	// APIServerReturnedAt is when the node's API server last became ready after an outage.
	APIServerReturnedAt time.Time `json:"apiServerReturnedAt,omitzero"`

	// OwnDisk means that the data directory has been a disk of its own, which may mount late.
	OwnDisk bool `json:"ownDisk,omitempty"`
	// ClientURLs are the members' as last confirmed. A node that has left asks them whether the cluster works.
	ClientURLs []string         `json:"clientURLs,omitempty"`
	Retention  retention.Clocks `json:"retention,omitzero"`
	// AloneSince is when a standby first found the agent gone.
	AloneSince time.Time `json:"aloneSince,omitzero"`

	Member member `json:"member"`
	Step   *step  `json:"step,omitempty"`
	// Former is a removed member's manifest, whose edits a successor on this host keeps.
	Former *side `json:"former,omitempty"`

	path  string
	saved []byte
}

// member is forgotten when the host has neither a manifest nor data.
type member struct {
	ClusterID string  `json:"clusterID,omitempty"`
	Peer      v1.Peer `json:"peer,omitzero"`
	HadData   bool    `json:"hadData,omitempty"`
	// Unexplained means that an etcd has run here, whose data the agent has not seen.
	Unexplained bool `json:"unexplained,omitempty"`

	// Retiring is where a removed member's data goes, once its etcd has stopped.
	Retiring string `json:"retiring,omitempty"`

	Declaration declaration `json:"declaration,omitzero"`
	// AdoptedImage is the latest that no plan named, and Images are all such, by version.
	AdoptedImage string            `json:"adoptedImage,omitempty"`
	Images       map[string]string `json:"images,omitempty"`
	// Versions are what etcd reported, by image, where the tag does not say.
	Versions map[string]string `json:"versions,omitempty"`

	Legacy *legacy `json:"legacy,omitempty"`
	// LastRestart lets a rollback put the very same bytes back.
	LastRestart *replacement `json:"lastRestart,omitempty"`
}

// declaration is the part of a manifest that a plan has taken over.
type declaration struct {
	Config *v1.MemberConfig `json:"config,omitempty"`
	// Image is what Config came to on this host.
	Image     string              `json:"image,omitempty"`
	Displaced etcdflags.Displaced `json:"displaced,omitempty"`
}

// legacy is another tool's manifest that has been set aside.
type legacy struct {
	File         string    `json:"file"`
	Version      string    `json:"version"`
	ReappearedAt time.Time `json:"reappearedAt,omitzero"`
}

// step is a restart in flight. How far it has come is read from the manifests directory.
type step struct {
	replacement
	Instruction v1.Instruction `json:"instruction"`
	// Program is etcd or the API server.
	Program string `json:"program"`
	// StopFirst waits for the old process to let go before the new manifest is written.
	StopFirst bool `json:"stopFirst,omitempty"`
	// OldPod is the UID that ran before, where only that tells the new process from the old.
	OldPod string `json:"oldPod,omitempty"`
	// BeganAt tells the new pod's log directory from those of earlier pods.
	BeganAt time.Time `json:"beganAt,omitzero"`
	// AwaitAPIServer is false if it was down already, which is then no fault of the step.
	AwaitAPIServer bool `json:"awaitAPIServer,omitempty"`
	// Clients is how many connections an API server with no other member had to etcd.
	Clients int `json:"clients,omitempty"`
	// RelayTo are the instruction's voters whose certificates the node's API server accepts.
	RelayTo []string `json:"relayTo,omitempty"`
	// APIServerCA is for a standby, which has no service account.
	APIServerCA []byte `json:"apiServerCA,omitempty"`
	// Undoing means that From and To have changed places.
	Undoing bool `json:"undoing,omitempty"`
	// FailedPod is the UID that is being undone, until the old manifest is pinned to it.
	FailedPod string `json:"failedPod,omitempty"`
	// Unpinned is the old manifest, while To is a pinned copy of it.
	Unpinned []byte `json:"unpinned,omitempty"`
}

type replacement struct {
	From side `json:"from"`
	To   side `json:"to"`
}

// side is a manifest before or after a step.
type side struct {
	File    string `json:"file"`
	Content []byte `json:"content"`
	// Config and Declaration are etcd's only.
	Config      *v1.MemberConfig `json:"config,omitempty"`
	Declaration declaration      `json:"declaration,omitzero"`
}

// loadJournal starts a new incarnation if there is no journal, or it is damaged.
func (a *agent) loadJournal() (*journal, error) {
	path := filepath.Join(a.StateDir, "journal.json")
	fresh := &journal{Format: journalFormat, Incarnation: rand.Text(), path: path}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, nil
	} else if err != nil {
		return nil, err
	}

	j := &journal{path: path, saved: content}
	err = json.Unmarshal(content, j)
	switch {
	case j.Format > journalFormat:
		return nil, fmt.Errorf("%s has format %d, which only a newer agent can read", path, j.Format)
	case err != nil || j.Incarnation == "":
		a.Log.Error(err, "the journal is damaged; setting it aside", "path", path)
		return fresh, os.Rename(path, path+".damaged")
	default:
		return j, nil
	}
}

// save writes only what has changed.
func (j *journal) save() error {
	content, err := json.MarshalIndent(j, "", "  ")
	if err != nil || bytes.Equal(content, j.saved) {
		return err
	}
	if err := writeAtomically(j.path, content, private); err != nil {
		return err
	}
	j.saved = content
	return nil
}

func (j *journal) answer(sequence int64, outcome v1.Outcome, detail string) {
	j.Sequence, j.Outcome, j.Detail = sequence, outcome, detail
}

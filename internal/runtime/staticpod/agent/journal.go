package agent

import (
	"bytes"
	"cmp"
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
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

const journalFormat = 1

// journal is the agent's state on the host, in journal.json. Every later release must be able to read it.
type journal struct {
	Format      int    `json:"format"`
	Incarnation string `json:"incarnation"`
	// Managed stays true even if the plan and the EtcdMember are deleted. Only releasing the cluster clears it.
	Managed bool `json:"managed,omitempty"`

	Sequence int64      `json:"sequence,omitempty"`
	Outcome  v1.Outcome `json:"outcome,omitempty"`
	Detail   string     `json:"detail,omitempty"`
	// RestoredSequence is the value to which Sequence rises once a restored member knows its new cluster. The jump
	// makes the planner rebuild the EtcdJournal that came back with the snapshot.
	RestoredSequence int64 `json:"restoredSequence,omitempty"`

	// BackupLocation is the URL of the cluster's backups, for `etcdplan recover`.
	BackupLocation string `json:"backupLocation,omitempty"`

	// BeforeRestore is the member's last declared configuration before the host was restored.
	BeforeRestore *v1.MemberConfig `json:"beforeRestore,omitempty"`

	// FencedAt identifies the stop after which the host last left a replaced cluster.
	FencedAt time.Time `json:"fencedAt,omitzero"`

	// APIServerReturnedAt is when the node's API server last became ready after an outage.
	APIServerReturnedAt time.Time `json:"apiServerReturnedAt,omitzero"`

	APIServerTrust startedWith `json:"apiServerTrust,omitzero"`

	// OwnDisk means that the data directory has been a disk of its own, which may mount late.
	OwnDisk bool `json:"ownDisk,omitempty"`
	// ClientURLs are the members' client URLs as last confirmed. A node that has left uses them to ask whether the
	// cluster is healthy.
	ClientURLs []string         `json:"clientURLs,omitempty"`
	Retention  retention.Clocks `json:"retention,omitzero"`
	// AloneSince is when a standby first found the agent gone.
	AloneSince time.Time `json:"aloneSince,omitzero"`

	Snapshots local.Memory `json:"snapshots,omitzero"`
	Space     space        `json:"space,omitzero"`

	Member member `json:"member"`
	Step   *step  `json:"step,omitempty"`
	// Former is a removed member's manifest. The next member on this host keeps its edits.
	Former *manifestFile `json:"former,omitempty"`

	path  string
	saved []byte
	// damage says why the file could not be used.
	damage error
}

// member is what the agent knows of the host's etcd member. It is cleared when the host has neither a manifest
// nor data.
type member struct {
	ClusterID string  `json:"clusterID,omitempty"`
	Peer      v1.Peer `json:"peer,omitzero"`
	HadData   bool    `json:"hadData,omitempty"`
	// Unexplained means that an etcd has run here, whose data the agent has not seen.
	Unexplained bool `json:"unexplained,omitempty"`

	// Decommissioning is the backup directory to which a removed member's data moves once its etcd has stopped.
	Decommissioning string `json:"retiring,omitempty"`

	Declaration declaration `json:"declaration,omitzero"`
	// AdoptedImage is the latest image that no plan named. Images holds all such images, by version.
	AdoptedImage string            `json:"adoptedImage,omitempty"`
	Images       map[string]string `json:"images,omitempty"`
	// Versions holds the version that etcd reported for each image whose tag names no version.
	Versions map[string]string `json:"versions,omitempty"`

	Legacy *legacy `json:"legacy,omitempty"`
	// LastRestart holds the manifests before and after the last restart, so that a rollback can restore the exact
	// bytes.
	LastRestart *replacement `json:"lastRestart,omitempty"`
}

// declaration is the part of a manifest that a plan has taken over.
type declaration struct {
	Config *v1.MemberConfig `json:"config,omitempty"`
	// Image is the image that Config resolved to on this host.
	Image     string              `json:"image,omitempty"`
	Displaced etcdflags.Displaced `json:"displaced,omitempty"`
}

// legacy records another tool's manifest, which the agent has moved to a backup directory.
type legacy struct {
	File         string    `json:"file"`
	Version      string    `json:"version"`
	ReappearedAt time.Time `json:"reappearedAt,omitzero"`
}

// step is a restart in progress. The manifests directory shows how far it has come.
type step struct {
	replacement
	Instruction v1.Instruction `json:"instruction"`
	// Program is etcd or the API server.
	Program string `json:"program"`
	// Trust is set if ca.crt changes just before the new manifest is written.
	Trust *trustChange `json:"trust,omitempty"`
	// StopFirst means that the old process must release its data and ports before the new manifest is written.
	StopFirst bool `json:"stopFirst,omitempty"`
	// OldPod is the UID of the pod that ran before. It is set only if nothing else tells the new process from the
	// old.
	OldPod string `json:"oldPod,omitempty"`
	// BeganAt is when the step began. It tells the new pod's log directory from the directories of earlier pods.
	BeganAt time.Time `json:"beganAt,omitzero"`
	// AwaitAPIServer means that the step ends only once the API server is ready. It is false if the API server was
	// already down, which is no fault of the step.
	AwaitAPIServer bool `json:"awaitAPIServer,omitempty"`
	// Clients is how many connections the API server had to etcd, if this member is its only endpoint.
	Clients int `json:"clients,omitempty"`
	// RelayTo are the instruction's voters whose certificates the node's API server accepts.
	RelayTo []string `json:"relayTo,omitempty"`
	// APIServerCA lets a standby verify the API server. A standby has no service account to read the CA from.
	APIServerCA []byte `json:"apiServerCA,omitempty"`
	// RollingBack means that the step is being rolled back, and so From and To have changed places.
	RollingBack bool `json:"undoing,omitempty"`
	// FailedPod is the UID of the pod that is being rolled back. It is cleared when the old manifest is pinned to
	// that UID.
	FailedPod string `json:"failedPod,omitempty"`
	// Unpinned is the old manifest, while To is a pinned copy of it.
	Unpinned []byte `json:"unpinned,omitempty"`
}

type replacement struct {
	From manifestFile `json:"from"`
	To   manifestFile `json:"to"`
}

// manifestFile is the name and content of a manifest, as before or after a step.
type manifestFile struct {
	File    string `json:"file"`
	Content []byte `json:"content"`
	// Config and Declaration are set only for etcd.
	Config      *v1.MemberConfig `json:"config,omitempty"`
	Declaration declaration      `json:"declaration,omitzero"`
}

// loadJournal reads journal.json. If the file is missing or damaged, it starts a new incarnation.
func (a *agent) loadJournal() (*journal, error) {
	j, err := a.readJournal()
	if err != nil || j.damage == nil {
		return j, err
	}
	a.Log.Error(j.damage, "the agent's journal is damaged; renaming it to journal.json.damaged", "path", j.path)
	return j, os.Rename(j.path, j.path+".damaged")
}

// readJournal is loadJournal for a reader, which leaves a damaged file where it is.
func (a *agent) readJournal() (*journal, error) {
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
		fresh.damage = cmp.Or(err, errors.New("it has no incarnation"))
		return fresh, nil
	default:
		return j, nil
	}
}

// save writes the journal, unless it is unchanged.
func (j *journal) save() error {
	content, err := json.MarshalIndent(j, "", "  ")
	if err != nil || bytes.Equal(content, j.saved) {
		return err
	}
	if err := fsutil.WriteAtomically(j.path, content, private); err != nil {
		return err
	}
	j.saved = content
	return nil
}

func (j *journal) answer(sequence int64, outcome v1.Outcome, detail string) {
	j.Sequence, j.Outcome, j.Detail = sequence, outcome, detail
}

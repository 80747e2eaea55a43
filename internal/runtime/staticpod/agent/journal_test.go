package agent

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// The stored file has every field of its format, and must never be edited.
func TestFormat1OpensWhole(t *testing.T) {
	h := newHost(t)
	stored, err := os.ReadFile("testdata/journal-1.json")
	h.must(err)
	h.write(h.journal.path, string(stored))
	h.boot(h.Options)

	h.must(os.Remove(h.journal.path))
	h.journal.saved = nil
	h.must(h.journal.save())
	expect(t, "the journal", string(h.journal.saved)+"\n", string(stored))
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	h := newHost(t)
	h.write(h.journal.path, `{"format": 2, "incarnation": "x"}`)
	if _, err := h.loadJournal(); err == nil {
		t.Error("a journal of format 2 was opened")
	}
}

func TestADamagedJournalStartsANewIncarnation(t *testing.T) {
	h := newHost(t)
	before := h.report(v1.EtcdMemberSpec{}).Incarnation
	h.write(h.journal.path, `{"format": 1, "incarn`)
	h.boot(h.Options)

	expect(t, "the same incarnation", h.journal.Incarnation == before, false)
	_, err := os.Stat(filepath.Join(h.StateDir, "journal.json.damaged"))
	h.must(err)
}

func TestNothingIsWrittenAtRest(t *testing.T) {
	h := newHost(t)
	h.report(v1.EtcdMemberSpec{})
	h.must(os.Remove(h.journal.path))
	h.report(v1.EtcdMemberSpec{})
	if _, err := os.Stat(h.journal.path); err == nil {
		t.Error("the journal was written again")
	}
}

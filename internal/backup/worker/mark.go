package worker

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// mark leaves the uploader's position in the spool directory. A mark that is lost costs at most a new history after
// NOSPACE, so it is not synced, and a failure is ignored.
func (u *uploader) mark() {
	revision := get(u.session, &u.position).Revision
	if revision == u.marked {
		return
	}
	u.marked = revision
	path := filepath.Join(u.SpoolDir, cluster.UploadMarkFile)
	content, _ := json.Marshal(cluster.UploadMark{ClusterID: u.settings().ClusterID, Revision: revision}) // a string and an integer cannot fail
	if os.WriteFile(path+".new", content, 0o600) == nil {
		_ = os.Rename(path+".new", path)
	}
}

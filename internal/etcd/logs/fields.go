package logs

import (
	"encoding/json"
	"slices"
	"strings"
)

// ReadTail returns at most the last size bytes of a log, which may be in a container runtime's format.
func ReadTail(path string, size int64) (string, error) { return readTail(path, 0, size) }

// Fields parses a line in the JSON format of etcd or of etcdplan, or in etcd's console format.
func Fields(line string) (fields map[string]any, isEntry bool) {
	decode := func(text string) bool {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		return strings.HasPrefix(text, "{") && decoder.Decode(&fields) == nil
	}
	if strings.HasPrefix(line, "{") {
		return fields, decode(line) && fields["level"] != nil
	}
	// A console line has the time, the level, the caller, the message, and optionally fields.
	parts := strings.Split(line, "\t")
	if len(parts) < 4 || !slices.Contains([]string{"debug", "info", "warn", "error", "panic", "fatal"}, parts[1]) {
		return nil, false
	}
	if fields = map[string]any{}; strings.HasPrefix(parts[len(parts)-1], "{") {
		decode(parts[len(parts)-1])
		parts = parts[:len(parts)-1]
	}
	fields["ts"], fields["level"], fields["caller"], fields["msg"] = parts[0], parts[1], parts[len(parts)-2], parts[len(parts)-1]
	return fields, true
}

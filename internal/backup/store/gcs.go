package store

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// gcsDriver is the driver for Google Cloud Storage. It needs five calls of the JSON API, and makes them itself.
// Google's clients read the environment whatever their options say, retry in their own way, and take much memory.
type gcsDriver struct {
	client   *http.Client
	endpoint *url.URL
	bucket   string
	// token is nil for an emulator.
	token func(context.Context) (string, error)
	// fix says what to do about rejected credentials.
	fix string
}

// gcsObject is the API's Object resource.
type gcsObject struct {
	Name        string            `json:"name"`
	ContentType string            `json:"contentType,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	MD5         []byte            `json:"md5Hash,omitempty"`
	Size        int64             `json:"size,omitempty,string"`
	Generation  string            `json:"generation,omitempty"`
	Created     time.Time         `json:"timeCreated,omitzero"`
	// Deleted is when the version stopped being the current one.
	Deleted time.Time `json:"timeDeleted,omitzero"`
}

// gcsCall is one request.
type gcsCall struct {
	method, path string
	query        url.Values
	header       http.Header
	body         [][]byte
}

func (d *gcsDriver) objects() string { return "/storage/v1/b/" + d.bucket + "/o" }

func (d *gcsDriver) object(method, key, generation string) gcsCall {
	return gcsCall{method: method, path: d.objects() + "/" + url.PathEscape(key), query: url.Values{"generation": {generation}}, header: http.Header{}}
}

// call makes a request, and returns a *rejection if the answer is an error. It leaves out empty parameters.
func (d *gcsDriver) call(ctx context.Context, c gcsCall) (*http.Response, error) {
	maps.DeleteFunc(c.query, func(_ string, values []string) bool { return values[0] == "" })
	request, err := http.NewRequestWithContext(ctx, c.method, d.endpoint.String()+c.path+"?"+c.query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, c.header)
	var pieces []io.Reader
	for _, piece := range c.body {
		pieces, request.ContentLength = append(pieces, bytes.NewReader(piece)), request.ContentLength+int64(len(piece))
	}
	if request.ContentLength > 0 {
		request.Body = io.NopCloser(io.MultiReader(pieces...))
	}
	if d.token != nil {
		token, err := d.token(ctx)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := d.client.Do(request)
	if err != nil || response.StatusCode/100 == 2 || (response.StatusCode == http.StatusPermanentRedirect && c.method == http.MethodPut) {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	return nil, d.rejectionOf(c, response)
}

func (d *gcsDriver) rejectionOf(c gcsCall, response *http.Response) *rejection {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status is enough
	r := &rejection{status: response.StatusCode, text: strings.ToLower(string(text))}
	var answer struct {
		Error struct{ Errors []struct{ Reason string } }
	}
	if json.Unmarshal(text, &answer) == nil && len(answer.Error.Errors) > 0 {
		r.code = answer.Error.Errors[0].Reason
	}
	switch isMissing := r.status == http.StatusNotFound; {
	case isMissing && (strings.Contains(r.text, "bucket does not exist") || (strings.HasSuffix(c.path, d.objects()) && !c.query.Has("upload_id"))):
		r.kind = errNoBucket
	case isMissing:
		r.kind = ErrNotFound
	case r.status == http.StatusPreconditionFailed:
		r.kind = ErrExists
	case r.code == "retentionPolicyNotMet" || r.code == "objectUnderActiveHold" || (r.status == http.StatusForbidden && strings.Contains(r.text, "is under active")):
		r.kind = ErrLocked
	}
	return r
}

// callFor makes a request, and decodes the answer into result. With a nil result, it discards the answer.
func (d *gcsDriver) callFor(ctx context.Context, c gcsCall, result any) (status int, header http.Header, err error) {
	response, err := d.call(ctx, c)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if result != nil {
		if err = json.NewDecoder(response.Body).Decode(result); errors.As(err, new(*json.SyntaxError)) {
			return 0, nil, &rejection{status: response.StatusCode}
		}
	}
	_, _ = io.Copy(io.Discard, response.Body) // only so that the connection can be used again
	return response.StatusCode, response.Header, err
}

// insert returns the request that creates an object unless it exists.
func (d *gcsDriver) insert(key, uploadType, bodyType string, body ...[]byte) gcsCall {
	return gcsCall{
		method: http.MethodPost, path: "/upload" + d.objects(), header: http.Header{"Content-Type": {bodyType}}, body: body,
		query: url.Values{"name": {key}, "uploadType": {uploadType}, "ifGenerationMatch": {"0"}},
	}
}

func (d *gcsDriver) put(ctx context.Context, key string, data []byte, metadata map[string]string) error {
	sum := md5.Sum(data)
	resource, err := json.Marshal(gcsObject{Name: key, ContentType: contentType, Metadata: metadata, MD5: sum[:]})
	if err != nil {
		return err
	}
	boundary := rand.Text()
	head := fmt.Appendf(nil, "--%s\r\nContent-Type: application/json\r\n\r\n%s\r\n--%[1]s\r\nContent-Type: %[3]s\r\n\r\n", boundary, resource, contentType)
	_, _, err = d.callFor(ctx, d.insert(key, "multipart", "multipart/related; boundary="+boundary, head, data, []byte("\r\n--"+boundary+"--\r\n")), new(gcsObject))
	return err
}

func (d *gcsDriver) get(ctx context.Context, key string, offset int64, tag string) (download, error) {
	c := d.object(http.MethodGet, key, "")
	c.query.Set("alt", "media")
	c.query.Set("ifGenerationMatch", tag)
	if offset > 0 {
		c.header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := d.call(ctx, c) //nolint:bodyclose // the caller closes it
	if err != nil {
		return download{}, err
	}
	return download{response.Body, response.ContentLength, response.StatusCode == http.StatusPartialContent, response.Header.Get("X-Goog-Generation")}, nil
}

func (d *gcsDriver) stat(ctx context.Context, key, version string) (int64, map[string]string, error) {
	var object gcsObject
	_, _, err := d.callFor(ctx, d.object(http.MethodGet, key, version), &object)
	return object.Size, object.Metadata, err
}

func (d *gcsDriver) remove(ctx context.Context, key, version string) error {
	_, _, err := d.callFor(ctx, d.object(http.MethodDelete, key, version), nil)
	return err
}

type gcsPage struct {
	Items         []gcsObject
	Prefixes      []string
	NextPageToken string
}

func (d *gcsDriver) page(ctx context.Context, query url.Values) (found gcsPage, err error) {
	query.Set("fields", "items(name,size,generation,timeCreated,timeDeleted),prefixes,nextPageToken")
	_, _, err = d.callFor(ctx, gcsCall{method: http.MethodGet, path: d.objects(), query: query}, &found)
	return found, err
}

func (d *gcsDriver) list(ctx context.Context, prefix, page string) (keys []Entry, next string, err error) {
	found, err := d.page(ctx, url.Values{"prefix": {prefix}, "delimiter": {"/"}, "pageToken": {page}})
	for _, object := range found.Items {
		keys = append(keys, Entry{Name: object.Name, Size: object.Size})
	}
	for _, folder := range found.Prefixes {
		keys = append(keys, Entry{Name: folder, IsFolder: true})
	}
	return keys, found.NextPageToken, err
}

func (d *gcsDriver) versions(ctx context.Context, prefix, page string) (versions []version, next string, err error) {
	found, err := d.page(ctx, url.Values{"prefix": {prefix}, "versions": {"true"}, "pageToken": {page}})
	for _, object := range found.Items {
		versions = append(versions, version{key: object.Name, id: object.Generation, created: object.Created, isCurrent: object.Deleted.IsZero()})
	}
	return versions, found.NextPageToken, err
}

// unfinished returns nothing. An unfinished upload costs nothing, and expires after a week.
func (*gcsDriver) unfinished(context.Context, string) ([]unfinished, string, error) {
	return nil, "", nil
}

func (d *gcsDriver) begin(ctx context.Context, key string, metadata map[string]string) (upload, error) {
	resource, err := json.Marshal(gcsObject{Name: key, ContentType: contentType, Metadata: metadata})
	if err != nil {
		return nil, err
	}
	status, header, err := d.callFor(ctx, d.insert(key, "resumable", "application/json", resource), nil)
	if err != nil {
		return nil, err
	}
	// Only the query of the session's URL is used, so that the server cannot direct the token elsewhere.
	session, err := url.Parse(header.Get("Location"))
	if err != nil || !session.Query().Has("upload_id") {
		return nil, &rejection{status: status}
	}
	return &gcsUpload{gcsDriver: d, session: session}, nil
}

// gcsUpload is a resumable upload.
type gcsUpload struct {
	*gcsDriver
	session *url.URL
	// sent and checksum cover the whole parts that the store has.
	sent     int64
	checksum uint32
	// last is a last part that is not whole. The store takes such a part only with the object's size.
	last []byte
}

func (*gcsUpload) concurrency() int { return 1 }

func (u *gcsUpload) request(method string, header http.Header, data []byte) gcsCall {
	return gcsCall{method: method, path: "/upload" + u.objects(), query: u.session.Query(), header: header, body: [][]byte{data}}
}

func (u *gcsUpload) send(ctx context.Context, _ int, data []byte) error {
	if len(data) < partSize {
		u.last = data
		return nil
	}
	end := u.sent + partSize - 1
	status, header, err := u.callFor(ctx, u.request(http.MethodPut, http.Header{"Content-Range": {fmt.Sprintf("bytes %d-%d/*", u.sent, end)}}, data), nil)
	if err != nil {
		return err
	}
	// The store may keep only the beginning of a part. It skips those bytes when the part comes again.
	if header.Get("Range") != fmt.Sprintf("bytes=0-%d", end) {
		return &rejection{status: status, kind: errTryAgain}
	}
	u.sent, u.checksum = end+1, crc32.Update(u.checksum, crc32.MakeTable(crc32.Castagnoli), data)
	return nil
}

func (u *gcsUpload) finish(ctx context.Context, _ int) error {
	size, span := u.sent+int64(len(u.last)), "*"
	if len(u.last) > 0 {
		span = fmt.Sprintf("%d-%d", u.sent, size-1)
	}
	checksum := binary.BigEndian.AppendUint32(nil, crc32.Update(u.checksum, crc32.MakeTable(crc32.Castagnoli), u.last))
	header := http.Header{"Content-Range": {fmt.Sprintf("bytes %s/%d", span, size)}, "X-Goog-Hash": {"crc32c=" + base64.StdEncoding.EncodeToString(checksum)}}
	status, _, err := u.callFor(ctx, u.request(http.MethodPut, header, u.last), nil)
	if status == http.StatusPermanentRedirect {
		return &rejection{status: status, kind: errTryAgain}
	}
	return err
}

// abort does nothing, for the same reason as unfinished.
func (*gcsUpload) abort(context.Context) error { return nil }

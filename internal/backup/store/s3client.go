package store

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// The keys of the Secret for S3.
const (
	accessKeyID     = "AWS_ACCESS_KEY_ID"
	secretAccessKey = "AWS_SECRET_ACCESS_KEY"
	sessionToken    = "AWS_SESSION_TOKEN"
)

const defaultRegion = "us-east-1"

// openS3 returns a driver that is configured only by the place and the Secret, unless the credentials are ambient.
// So a plan cannot borrow its node's identity.
func openS3(ctx context.Context, at bucketurl.Place, credentials Credentials, network *network) (driver, error) {
	options := s3.Options{
		Region: cmp.Or(at.Region, defaultRegion), UsePathStyle: at.PathStyle, BaseEndpoint: optional(at.Endpoint),
		Retryer: aws.NopRetryer{}, APIOptions: []func(*middleware.Stack) error{addContentMD5},
		// Many stores reject the SDK's own checksums, and every object has its own digest.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}
	d := &s3Driver{bucket: at.Bucket, ambient: credentials.Ambient && !credentials.has(accessKeyID, secretAccessKey)}
	var roots *x509.CertPool
	var err error
	if d.ambient {
		roots, err = useAWSEnvironment(ctx, at, network, &options)
	} else {
		options.Credentials, err = awsKeys(credentials)
	}
	if err != nil {
		return nil, err
	}
	options.HTTPClient = network.storeClient(roots)
	d.client, d.region, d.endpoint = s3.New(options), options.Region, aws.ToString(options.BaseEndpoint)
	return d, nil
}

func awsKeys(credentials Credentials) (aws.CredentialsProvider, error) {
	var missing []string
	for _, key := range []string{accessKeyID, secretAccessKey} {
		if !credentials.has(key) {
			missing = append(missing, key)
		}
	}
	if len(missing) > 0 {
		return nil, lacks(strings.Join(missing, " and "))
	}
	keys := aws.Credentials{AccessKeyID: credentials.value(accessKeyID), SecretAccessKey: credentials.value(secretAccessKey), SessionToken: credentials.value(sessionToken)}
	return aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return keys, nil }),
		credentials.checkLines(accessKeyID, secretAccessKey, sessionToken)
}

// useAWSEnvironment takes the credentials from the SDK's standard chain, and also the region and the endpoint if
// the URL names none. It returns the CAs of AWS_CA_BUNDLE, or nil.
func useAWSEnvironment(ctx context.Context, at bucketurl.Place, network *network, options *s3.Options) (*x509.CertPool, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.Proxy, transport.TLSClientConfig.RootCAs, transport.DisableKeepAlives = network.identityProxyFor, network.identityRoots(), true
	})
	found, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client), config.WithRegion(at.Region), config.WithDefaultRegion(defaultRegion), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS configuration (%w); correct the AWS variables or the profile", err)
	}
	if options.Region = found.Region; at.Endpoint == "" {
		options.BaseEndpoint = s3.NewFromConfig(found).Options().BaseEndpoint
		options.UsePathStyle = at.PathStyle || options.BaseEndpoint != nil
	}
	endpoint, _ := url.Parse(at.Endpoint) // the URL's parser has checked it
	options.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		ctx, cancel := context.WithTimeout(ctx, identityTimeout)
		defer cancel()
		keys, err := found.Credentials.Retrieve(ctx)
		if err != nil {
			return keys, noIdentity("AWS", accessKeyID+" and "+secretAccessKey)
		}
		// A request to S3 holds only a signature and the session token, which are of no use without the secret key.
		// So any server may get them, but nobody on the way.
		if keys.SessionToken != "" && endpoint.Scheme == "http" && !network.isLocal(endpoint) {
			return aws.Credentials{}, fail(nil, "a cloud identity's token does not go over plain HTTP to %s; use https in the endpoint, or use a key", endpoint)
		}
		return keys, nil
	})
	if built, ok := found.HTTPClient.(*awshttp.BuildableClient); ok {
		return built.GetTransport().TLSClientConfig.RootCAs, nil
	}
	return nil, nil
}

// addContentMD5 gives uploads the one checksum that every store accepts, and that Object Lock demands.
func addContentMD5(stack *middleware.Stack) error {
	if operation := stack.ID(); operation != "PutObject" && operation != "UploadPart" {
		return nil
	}
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

func (d *s3Driver) server() string { return cmp.Or(d.endpoint, "Amazon S3") }

func (d *s3Driver) rejectionIn(err error) *rejection {
	if r, ok := errors.AsType[*rejection](err); ok {
		return r
	}
	response, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || response.HTTPStatusCode() == 0 {
		return nil
	}
	r := &rejection{status: response.HTTPStatusCode()}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		r.code, r.text = answer.ErrorCode(), strings.ToLower(answer.ErrorMessage())
	} else if r.status/100 == 2 {
		return nil // the answer broke off
	}
	switch {
	case r.code == "NoSuchBucket":
		r.kind = errNoBucket
	case r.code == "NoSuchKey" || r.code == "NoSuchVersion" || r.code == "NoSuchUpload":
		r.kind = ErrNotFound
	case r.status == http.StatusPreconditionFailed:
		r.kind = ErrExists
	case r.code == "ObjectLocked" || r.code == "ObjectLockedByBucketPolicy" || strings.Contains(r.text, "protected by object lock") || strings.Contains(r.text, "worm protected"):
		r.kind = ErrLocked
	// S3 asks for a conditional write to be sent again after a conflict, and reports some failures with status 200.
	// The SDK corrects a wrong clock for the next request.
	case r.status == http.StatusConflict || r.status/100 == 2 || r.code == "RequestTimeout" || r.code == "RequestTimeTooSkewed":
		r.kind = errTryAgain
	}
	return r
}

func (d *s3Driver) advise(r *rejection) error {
	keys, token := "correct "+accessKeyID+" and "+secretAccessKey+" in the Secret", "renew or remove "+sessionToken+" in the Secret"
	if d.ambient {
		keys = "check the cloud identity, or " + accessKeyID + " and " + secretAccessKey + " in the environment"
		token = "log in again, or renew " + sessionToken + " in the environment"
	}
	switch {
	case r.code == "InvalidAccessKeyId" || r.code == "SignatureDoesNotMatch" || r.status == http.StatusUnauthorized:
		return errors.New("the store rejects the credentials; " + keys)
	case r.code == "ExpiredToken" || r.code == "InvalidToken":
		return errors.New("the store rejects the session token; " + token)
	case r.code == "RequestTimeTooSkewed":
		return errors.New("the store's clock and this node's are too far apart; synchronize the clocks")
	case r.code == "InvalidObjectState":
		return archived(d.bucket)
	case strings.HasPrefix(r.code, "KMS.") || (r.status == http.StatusForbidden && strings.Contains(r.text, "kms:")):
		return fmt.Errorf("%w use the KMS key of the bucket %s (%s); see that the key is enabled, and allow kms:GenerateDataKey and kms:Decrypt", ErrForbidden, d.bucket, r.name())
	case r.code == "AuthorizationHeaderMalformed" || r.status/100 == 3:
		return fmt.Errorf("the bucket %s is not in the region %s at %s; correct region or endpoint in the URL", d.bucket, d.region, d.server())
	default:
		return nil
	}
}

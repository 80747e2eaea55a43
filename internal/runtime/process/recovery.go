package process

import (
	"context"
	"errors"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func (*host) Prepare(context.Context, *v1.Instruction) error { return errors.ErrUnsupported }

func (*host) Recover(context.Context, *v1.Instruction) error { return errors.ErrUnsupported }

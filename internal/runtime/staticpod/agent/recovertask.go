package agent

import (
	"context"
	"errors"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func (driver) Prepare(context.Context, *v1.Instruction) error { return errors.ErrUnsupported }

func (driver) Recover(context.Context, *v1.Instruction) error { return errors.ErrUnsupported }

package redact

import (
	"fmt"
	"log/slog"
	"reflect"
)

// InPlace applies Text to every string that the pointers lead to, through exported fields and slices.
func InPlace(pointers ...any) {
	for _, pointer := range pointers {
		inPlace(reflect.ValueOf(pointer))
	}
}

func inPlace(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		if clean := Text(value.String()); clean != value.String() {
			value.SetString(clean)
		}
	case reflect.Pointer:
		inPlace(value.Elem())
	case reflect.Slice:
		for i := range value.Len() {
			inPlace(value.Index(i))
		}
	case reflect.Struct:
		for field, inner := range value.Fields() {
			if field.IsExported() {
				inPlace(inner)
			}
		}
	}
}

// Attr is a ReplaceAttr function for a log handler. It redacts attributes and the message, and leaves a value
// that holds no secret unchanged.
func Attr(_ []string, attr slog.Attr) slog.Attr {
	if kind := attr.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
		text := fmt.Sprint(attr.Value.Any())
		if clean := Text(text); clean != text {
			attr.Value = slog.StringValue(clean)
		}
	}
	return attr
}

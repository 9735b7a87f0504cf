package neotoma

import (
	"fmt"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Filter is a condition on a field's winning value, or a group whose Values are its filters.
//
// Values compare by their real type, so 5 is not "5". A field that is absent or cleared passes only
// [Missing].
type Filter struct {
	Field    string
	Operator pb.Operator
	Values   []any
}

// Equal is the usual [Filter].
func Equal(field string, value any) Filter {
	return Filter{field, pb.Operator_OPERATOR_EQUAL, []any{value}}
}

// NotEqual holds if the field has another value.
func NotEqual(field string, value any) Filter {
	return Filter{field, pb.Operator_OPERATOR_NOT_EQUAL, []any{value}}
}

// Less holds below the bound. In a range, a [Date] stands for its whole day.
func Less(field string, bound any) Filter {
	return Filter{field, pb.Operator_OPERATOR_LESS, []any{bound}}
}

// LessOrEqual holds at or below the bound.
func LessOrEqual(field string, bound any) Filter {
	return Filter{field, pb.Operator_OPERATOR_LESS_OR_EQUAL, []any{bound}}
}

// Greater holds above the bound.
func Greater(field string, bound any) Filter {
	return Filter{field, pb.Operator_OPERATOR_GREATER, []any{bound}}
}

// GreaterOrEqual holds at or above the bound.
func GreaterOrEqual(field string, bound any) Filter {
	return Filter{field, pb.Operator_OPERATOR_GREATER_OR_EQUAL, []any{bound}}
}

// In holds if the field equals one of the values.
func In[T any](field string, values ...T) Filter {
	return Filter{field, pb.Operator_OPERATOR_IN, untyped(values)}
}

// Contains holds if a list has the element, a map has the key, or a text has the substring.
func Contains(field string, part any) Filter {
	return Filter{field, pb.Operator_OPERATOR_CONTAINS, []any{part}}
}

// Exists holds if the field has a value.
func Exists(field string) Filter { return Filter{field, pb.Operator_OPERATOR_EXISTS, nil} }

// Missing holds if the field is absent or cleared.
func Missing(field string) Filter { return Filter{field, pb.Operator_OPERATOR_MISSING, nil} }

// All holds if all of the filters do.
func All(filters ...Filter) Filter { return Filter{"", pb.Operator_OPERATOR_ALL, untyped(filters)} }

// Any holds if at least one of the filters does.
func Any(filters ...Filter) Filter { return Filter{"", pb.Operator_OPERATOR_ANY, untyped(filters)} }

// None holds if none of the filters does.
func None(filters ...Filter) Filter { return Filter{"", pb.Operator_OPERATOR_NONE, untyped(filters)} }

// Within holds if all of the filters do, where their fields are keys of the field's map.
func Within(field string, filters ...Filter) Filter {
	return Filter{field, pb.Operator_OPERATOR_WITHIN, untyped(filters)}
}

// Lenient is as [All], but compares by what values mean: a day covers its times, and text may be a
// number, a time or a link. Days begin in the time zone, such as "Europe/Lisbon". Empty means UTC.
func Lenient(timeZone string, filters ...Filter) Filter {
	return Filter{timeZone, pb.Operator_OPERATOR_LENIENT, untyped(filters)}
}

func untyped[T any](typed []T) []any {
	values := make([]any, len(typed))
	for index, value := range typed {
		values[index] = value
	}
	return values
}

func toFilters(filters []Filter) ([]*pb.Filter, error) {
	messages := make([]*pb.Filter, len(filters))
	for index, filter := range filters {
		var err error
		if messages[index], err = filter.message(); err != nil {
			return nil, under(fmt.Sprintf("filters[%d]", index), err)
		}
	}
	return messages, nil
}

func (f Filter) message() (*pb.Filter, error) {
	message := &pb.Filter{Field: f.Field, Operator: f.Operator}
	if f.Operator == pb.Operator_OPERATOR_LENIENT {
		message.Field, message.TimeZone = "", f.Field
	}
	var operands []any
	var members []Filter
	for _, value := range f.Values {
		if member, ok := value.(Filter); ok {
			members = append(members, member)
		} else {
			operands = append(operands, value)
		}
	}
	values, err := ToValue(operands)
	if err != nil {
		return nil, err
	}
	message.Values = values.GetList().GetValues()
	message.Filters, err = toFilters(members)
	return message, err
}

package neotoma

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "neotoma.invalid/neotoma/neotomav1"
)

// Fields holds Go values by field name. See [ToValue] and [FromValue].
type Fields = map[string]any

// Decimal is an exact number in plain notation, such as "19.90". Its digits are kept as given.
type Decimal string

// Date is a calendar day, such as "2026-05-01".
type Date string

// Reference points to an entity, by its ID.
type Reference string

var (
	decimalForm  = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?$`)
	entityIDForm = regexp.MustCompile(`^([a-z][a-z0-9_]*)_[0-9a-f]{32}$`)
)

// ToValue converts nil, a bool, an integer, a float, a string, a [time.Time], a [Decimal], a
// [Date], a [Reference] or a [json.Number], and slices, arrays, string-keyed maps and pointers of
// those. Nothing is rounded or guessed: anything else is refused.
func ToValue(native any) (*pb.Value, error) {
	return toValue(native, 0)
}

// FromValue gives nil, or a bool, int64, float64, string, [time.Time] in UTC, [Decimal], [Date],
// [Reference], []any or map[string]any.
func FromValue(value *pb.Value) (any, error) {
	switch kind := value.GetKind().(type) {
	case *pb.Value_Null:
		return nil, nil
	case *pb.Value_Boolean:
		return kind.Boolean, nil
	case *pb.Value_Integer:
		return kind.Integer, nil
	case *pb.Value_Double:
		return kind.Double, nil
	case *pb.Value_Decimal:
		return Decimal(kind.Decimal), nil
	case *pb.Value_Text:
		return kind.Text, nil
	case *pb.Value_Timestamp:
		return kind.Timestamp.AsTime(), nil
	case *pb.Value_Date:
		return Date(kind.Date), nil
	case *pb.Value_Reference:
		return Reference(kind.Reference), nil
	case *pb.Value_List:
		elements := make([]any, len(kind.List.GetValues()))
		for index, element := range kind.List.GetValues() {
			var err error
			if elements[index], err = FromValue(element); err != nil {
				return nil, err
			}
		}
		return elements, nil
	case *pb.Value_Map:
		entries, err := fromValues(kind.Map.GetEntries())
		if err != nil {
			return nil, err
		}
		return entries, nil
	}
	return nil, newerFormat("The value is of a kind")
}

func fromValues(values map[string]*pb.Value) (Fields, error) {
	fields := make(Fields, len(values))
	for name, value := range values {
		var err error
		if fields[name], err = FromValue(value); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func toValue(native any, depth int) (*pb.Value, error) {
	switch native := native.(type) {
	case nil:
		return &pb.Value{Kind: &pb.Value_Null{}}, nil
	case time.Time:
		timestamp, err := toTimestamp(native)
		if err != nil {
			return nil, err
		}
		return &pb.Value{Kind: &pb.Value_Timestamp{Timestamp: timestamp}}, nil
	case Decimal:
		if len(native) > maxDecimalCharacters || !decimalForm.MatchString(string(native)) {
			return nil, badValue("%.60q is not a decimal: plain digits such as -19.90, at most %d characters.", native, maxDecimalCharacters)
		}
		return &pb.Value{Kind: &pb.Value_Decimal{Decimal: string(native)}}, nil
	case Date:
		if day, err := time.Parse(time.DateOnly, string(native)); err != nil || day.Year() < 1 {
			return nil, badValue("%.60q is not a date such as 2026-05-01.", native)
		}
		return &pb.Value{Kind: &pb.Value_Date{Date: string(native)}}, nil
	case Reference:
		if _, err := entityTypeOf(string(native), ErrInvalidValue); err != nil {
			return nil, err
		}
		return &pb.Value{Kind: &pb.Value_Reference{Reference: string(native)}}, nil
	case json.Number:
		return fromJSONNumber(native)
	case time.Duration:
		return nil, badValue("A time.Duration has no unit once it is stored. Convert it, as with Seconds().")
	}
	return byKind(reflect.ValueOf(native), depth)
}

// byKind also covers named types, such as `type Status string`.
func byKind(native reflect.Value, depth int) (*pb.Value, error) {
	switch kind := native.Kind(); {
	case kind == reflect.String:
		if err := checkText(native.String()); err != nil {
			return nil, err
		}
		return &pb.Value{Kind: &pb.Value_Text{Text: native.String()}}, nil
	case kind == reflect.Bool:
		return &pb.Value{Kind: &pb.Value_Boolean{Boolean: native.Bool()}}, nil
	case native.CanInt():
		return &pb.Value{Kind: &pb.Value_Integer{Integer: native.Int()}}, nil
	case native.CanUint():
		if native.Uint() > math.MaxInt64 {
			return nil, badValue("%d does not fit in an int64. Use a Decimal.", native.Uint())
		}
		return &pb.Value{Kind: &pb.Value_Integer{Integer: int64(native.Uint())}}, nil
	case native.CanFloat():
		if number := native.Float(); math.IsNaN(number) || math.IsInf(number, 0) {
			return nil, badValue("%v cannot be stored: numbers must be finite.", number)
		}
		return &pb.Value{Kind: &pb.Value_Double{Double: native.Float()}}, nil
	case kind == reflect.Pointer && native.IsNil():
		return toValue(nil, depth)
	// One pointer at a time, since a chain of them may be a cycle.
	case kind == reflect.Pointer && native.Elem().Kind() != reflect.Pointer && native.Elem().Kind() != reflect.Interface:
		return toValue(native.Elem().Interface(), depth)
	case kind == reflect.Slice || kind == reflect.Array:
		if native.Type().Elem().Kind() == reflect.Uint8 {
			return nil, badValue("Bytes (%s) cannot be stored. Convert them to text, or upload them as a source.", native.Type())
		}
		return toList(native, depth+1)
	case kind == reflect.Map && native.Type().Key().Kind() == reflect.String:
		return toMap(native, depth+1)
	}
	return nil, badValue("A value of type %s cannot be stored.", native.Type())
}

func toList(native reflect.Value, depth int) (*pb.Value, error) {
	if depth > maxValueDepth {
		return nil, tooDeep()
	}
	elements := make([]*pb.Value, native.Len())
	for index := range elements {
		var err error
		if elements[index], err = toValue(native.Index(index).Interface(), depth); err != nil {
			return nil, err
		}
	}
	return &pb.Value{Kind: &pb.Value_List{List: &pb.ValueList{Values: elements}}}, nil
}

func toMap(native reflect.Value, depth int) (*pb.Value, error) {
	if depth > maxValueDepth {
		return nil, tooDeep()
	}
	entries := make(map[string]*pb.Value, native.Len())
	for name, entry := range native.Seq2() {
		key := name.String()
		if len(key) > maxNameBytes {
			return nil, badValue("A map key may take at most %d bytes.", maxNameBytes)
		}
		err := checkText(key)
		if err == nil {
			entries[key], err = toValue(entry.Interface(), depth)
		}
		if err != nil {
			return nil, err
		}
	}
	return &pb.Value{Kind: &pb.Value_Map{Map: &pb.ValueMap{Entries: entries}}}, nil
}

// fromJSONNumber keeps every digit, which is what a decoder's UseNumber asks for.
func fromJSONNumber(number json.Number) (*pb.Value, error) {
	if integer, err := number.Int64(); err == nil {
		return toValue(integer, 0)
	}
	return toValue(Decimal(withoutExponent(number)), 0)
}

// withoutExponent leaves alone what no decimal can hold.
func withoutExponent(number json.Number) string {
	digits, power, _ := strings.Cut(strings.ToLower(string(number)), "e")
	exponent, err := json.Number(power).Int64()
	if err != nil || exponent > maxDecimalCharacters || exponent < -maxDecimalCharacters || len(digits) > maxDecimalCharacters {
		return string(number)
	}
	exact, ok := new(big.Rat).SetString(string(number))
	if !ok {
		return string(number)
	}
	_, fraction, _ := strings.Cut(digits, ".")
	return exact.FloatString(max(len(fraction)-int(exponent), 0))
}

func toTimestamp(moment time.Time) (*timestamppb.Timestamp, error) {
	timestamp := timestamppb.New(moment)
	if !timestamp.IsValid() {
		return nil, badValue("In UTC, the time is outside the years 1 to 9999.")
	}
	return timestamp, nil
}

// optionalTime takes the zero time for none.
func optionalTime(moment time.Time, field string) (*timestamppb.Timestamp, error) {
	if moment.IsZero() {
		return nil, nil
	}
	timestamp, err := toTimestamp(moment)
	return timestamp, under(field, err)
}

func entityTypeOf(entityID string, reason Reason) (string, error) {
	parts := entityIDForm.FindStringSubmatch(entityID)
	if parts == nil {
		return "", invalid(reason, "", "%.60q is not an entity's ID: a type, _ and 32 hex digits.", entityID)
	}
	return parts[1], nil
}

func checkText(text string) error {
	if strings.ContainsRune(text, 0) {
		return badValue("Text cannot hold a NUL character.")
	}
	if !utf8.ValidString(text) {
		return badValue("The text is not valid UTF-8.")
	}
	return nil
}

func badValue(format string, arguments ...any) error {
	return invalid(ErrInvalidValue, "", format, arguments...)
}

func tooDeep() error {
	return invalid(ErrLimitExceeded, "", "Nested more than %d deep.", maxValueDepth)
}

func newerFormat(what string) error {
	return failure(codes.Unimplemented, ErrUnknownFormat, "%s that this client lacks. Upgrade the client.", what)
}

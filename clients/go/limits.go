package neotoma

// The server's limits that the client checks before it signs. A test keeps them equal.
const (
	maxWriteObservations = 1000
	maxWriteBytes        = 3_670_016
	maxValueBytes        = 1_048_592
	maxDecimalCharacters = 200
	maxValueDepth        = 24
	maxNameBytes         = 512
	maxObservationFields = 1000
	maxSelectedFields    = 100
	maxPageSize          = 1000
	maxSourceBytes       = 268_435_456
)

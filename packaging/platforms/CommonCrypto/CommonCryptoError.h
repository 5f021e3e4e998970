/* Stands in for a header of Apple's SDK, so that the code can be linted. Nothing is linked against it. */
enum { kCCSuccess = 0 };

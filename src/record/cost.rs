//! Exact costs by function and line, as Cachegrind and Callgrind count them.

/// What one source line cost within one function, or what its calls to another function cost.
///
/// The same line may come several times, and its costs then add up. Names that the input lacks are empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CodeCost<'a> {
    /// The executable or library.
    pub module: &'a str,
    /// The function.
    pub function: &'a str,
    /// The source file of the function.
    pub function_file: &'a str,
    /// The source file of the line, which is another one for inlined code.
    pub file: &'a str,
    /// The line's number, or 0 if it is unknown.
    pub line: u32,
    /// The function that the line called. The costs are then those of the calls, and are also counted where they arose.
    pub callee: Option<Callee<'a>>,
    /// A cost for each event, in the order of their ids. Events past the end cost nothing.
    pub costs: &'a [u64],
}

/// The target of calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Callee<'a> {
    /// The executable or library.
    pub module: &'a str,
    /// The source file.
    pub file: &'a str,
    /// The function.
    pub function: &'a str,
    /// How often the line called it.
    pub calls: u64,
}

//! The one tree that every formula becomes, whether it is built in, a user's or perf's.
//!
//! A parsed tree has names and constants for leaves. Binding replaces those with numbers and inputs,
//! and only such a tree is evaluated. NaN stands for "no value", and spreads as it does in perf.

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Expr {
    Number(f64),
    /// An event, or another formula of the same table.
    Name(String),
    /// A fact about the machine, such as `#smt_on`, in lower case and without its `#`.
    Constant(String),
    /// Whether this event was counted.
    HasEvent(String),
    /// Whether the CPU has this id. An Arm core may also be of a later revision.
    IsCpu(String),
    /// The count at this position among a metric's inputs.
    Input(usize),
    /// The wall time in nanoseconds.
    WallTime,
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<[Expr; 2]>),
    /// The condition, then the values for true and for false.
    If(Box<[Expr; 3]>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unary {
    Negate,
    Abs,
    Sqrt,
    Exp,
    Ln,
    Log2,
    Log10,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Min,
    Max,
    /// perf's `d_ratio`, which is 0 where the divisor is.
    RatioOrZero,
    Less,
    Greater,
    And,
    Or,
    ExclusiveOr,
}

impl Expr {
    pub fn binary(operator: Binary, left: Expr, right: Expr) -> Expr {
        Expr::Binary(operator, Box::new([left, right]))
    }

    pub fn times(self, factor: f64) -> Expr {
        if factor == 1.0 { self } else { Expr::binary(Binary::Multiply, Expr::Number(factor), self) }
    }

    pub fn children(&self) -> &[Expr] {
        match self {
            Expr::Unary(_, operand) => std::slice::from_ref(operand),
            Expr::Binary(_, operands) => &operands[..],
            Expr::If(parts) => &parts[..],
            _ => &[],
        }
    }

    /// Its leaves, from left to right.
    pub fn leaves(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let mut next = pending.pop()?;
            while let Some((first, rest)) = next.children().split_first() {
                pending.extend(rest.iter().rev());
                next = first;
            }
            Some(next)
        })
    }

    /// The names among its leaves, with repeats.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.leaves().filter_map(|leaf| if let Expr::Name(name) = leaf { Some(name.as_str()) } else { None })
    }

    /// A copy with each leaf replaced, unless `replace` has nothing for one of them.
    /// Parts that come to a number are worked out, and such a condition drops its other branch unseen.
    pub fn replaced(&self, replace: &mut dyn FnMut(&Expr) -> Option<Expr>) -> Option<Expr> {
        let copy = match self {
            Expr::Unary(operator, operand) => Expr::Unary(*operator, Box::new(operand.replaced(replace)?)),
            Expr::Binary(operator, operands) => {
                Expr::binary(*operator, operands[0].replaced(replace)?, operands[1].replaced(replace)?)
            }
            Expr::If(parts) => match parts[0].replaced(replace)? {
                Expr::Number(condition) => return parts[if condition == 0.0 { 2 } else { 1 }].replaced(replace),
                condition => Expr::If(Box::new([condition, parts[1].replaced(replace)?, parts[2].replaced(replace)?])),
            },
            leaf => return replace(leaf),
        };
        let is_number = copy.children().iter().all(|child| matches!(child, Expr::Number(_)));
        Some(if is_number { Expr::Number(copy.value(&[], f64::NAN)) } else { copy })
    }

    /// Its value, or NaN. Leaves are handled here so that the timeline, which asks millions of times, saves their calls.
    #[inline]
    pub fn value(&self, inputs: &[f64], wall_ns: f64) -> f64 {
        match self {
            Expr::Input(position) => inputs[*position],
            Expr::Number(number) => *number,
            Expr::WallTime => wall_ns,
            _ => self.value_of_operation(inputs, wall_ns),
        }
    }

    /// The same for a whole formula. Most are a ratio of two leaves, which then needs no call at all.
    #[inline(always)]
    pub fn root_value(&self, inputs: &[f64], wall_ns: f64) -> f64 {
        match self {
            Expr::Binary(Binary::Divide, operands) => {
                Binary::Divide.apply(operands[0].value(inputs, wall_ns), operands[1].value(inputs, wall_ns))
            }
            _ => self.value(inputs, wall_ns),
        }
    }

    fn value_of_operation(&self, inputs: &[f64], wall_ns: f64) -> f64 {
        let value = |part: &Expr| part.value(inputs, wall_ns);
        match self {
            Expr::Binary(operator, operands) => operator.apply(value(&operands[0]), value(&operands[1])),
            Expr::Unary(operator, operand) => operator.apply(value(operand)),
            Expr::If(parts) => value(&parts[if value(&parts[0]) == 0.0 { 2 } else { 1 }]),
            _ => f64::NAN,
        }
    }
}

impl Unary {
    fn apply(self, operand: f64) -> f64 {
        match self {
            Unary::Negate => -operand,
            Unary::Abs => operand.abs(),
            Unary::Sqrt => operand.sqrt(),
            Unary::Exp => operand.exp(),
            Unary::Ln => operand.ln(),
            Unary::Log2 => operand.log2(),
            Unary::Log10 => operand.log10(),
        }
    }
}

impl Binary {
    #[inline]
    fn apply(self, left: f64, right: f64) -> f64 {
        let truth = |is_true: bool| f64::from(u8::from(is_true));
        match self {
            Binary::Add => left + right,
            Binary::Subtract => left - right,
            Binary::Multiply => left * right,
            Binary::Divide if right == 0.0 => f64::NAN,
            Binary::RatioOrZero if right == 0.0 => 0.0,
            Binary::Divide | Binary::RatioOrZero => left / right,
            Binary::Remainder => left.trunc() % right.trunc(),
            Binary::Power => left.powf(right),
            // As in perf, a NaN on the left is passed over, and one on the right is the result.
            Binary::Min if left < right => left,
            Binary::Max if left > right => left,
            Binary::Min | Binary::Max => right,
            Binary::Less => truth(left < right),
            Binary::Greater => truth(left > right),
            Binary::And => truth(left != 0.0 && right != 0.0),
            Binary::Or => truth(left != 0.0 || right != 0.0),
            Binary::ExclusiveOr => truth((left != 0.0) != (right != 0.0)),
        }
    }
}

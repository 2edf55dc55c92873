//! Of a chain of tests that make a NaN canonical, only those matter whose bits are seen.
//!
//! ```text
//! v2 = select (fcmp uno v1, v1), NaN, v1
//! v3 = fadd v2, v0                          =>    v3 = fadd v1, v0
//! v4 = select (fcmp uno v3, v3), NaN, v3          v4 = select (fcmp uno v3, v3), NaN, v3
//! ```
//!
//! Arithmetic makes a NaN of any NaN, so only that NaN's sign and payload can change, and nothing sees those.

use crate::eval::{Fact, lane};
use crate::host::{Inspect, Map, is_scalar};
use crate::ir::{Ir, Kind, Use};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

/// How many operations lie between one test and the next. A longer chain's answers are known from its end.
const DEPTH: u32 = 8;

pub(super) fn run(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let mut tests: Vec<Inst> = ir.unordered(Kind::FloatSelect).chain(ir.unordered(Kind::Vector)).collect();
    tests.retain(|&inst| made_canonical(ir, inst).is_some());
    ir.sort(&mut tests);
    let (mut unseen, mut plans) = (Map::default(), Vec::new());
    for test in tests.into_iter().rev() {
        let users: Vec<Use> = ir.uses(ir.result(test)).filter(|&user| is_blind(ir, user, &mut unseen, DEPTH)).collect();
        if !users.is_empty() {
            plans.push((test, users));
        }
    }
    // From the start of a chain, so that each use moves only once.
    for (test, users) in plans.into_iter().rev() {
        if let Some(float) = made_canonical(&unit.ir, test)
            && unit.journal.permits()
        {
            users.into_iter().for_each(|user| unit.ir.set_use(user, float));
            unit.journal.count(Rule::NanChain);
        }
    }
}

/// The float that a `select` or `bitselect` gives, unless it is a NaN, for which it gives a constant one.
fn made_canonical(ir: &Ir<'_>, select: Inst) -> Option<Value> {
    let InstructionData::Ternary { opcode, args: [condition, a, b] } = *ir.data(select) else { return None };
    let test = ir.def(ir.uncast(ir.unextended(condition)))?;
    let InstructionData::FloatCompare { cond, args: [float, same], .. } = *ir.data(test) else { return None };
    let (nan, kept) = match cond {
        FloatCC::Unordered | FloatCC::NotEqual => (a, b),
        FloatCC::Ordered | FloatCC::Equal => (b, a),
        _ => return None,
    };
    let ty = ir.ty(float);
    let nan = ir.def_by(nan, Opcode::Splat).map_or(nan, |splat| ir.arg(splat, 0));
    let (bits, lane_type) = (ir.literal(ir.uncast(nan))?, ty.lane_type());
    let is_nan =
        |index| !Fact::floats(lane_type, false).includes(&Fact::exactly(lane_type, lane(bits, ty.lane_bits(), index)));
    let is_whole = opcode == if ty.is_vector() { Opcode::Bitselect } else { Opcode::Select };
    (is_whole && float == same && float == kept && is_scalar(lane_type) && (0..ir.ty(nan).lane_count()).all(is_nan))
        .then_some(float)
}

/// Whether all that comes of this use is the same for every NaN. `unseen` has that for all the uses of some values.
fn is_blind(ir: &Ir<'_>, user: Use, unseen: &mut Map<Value, bool>, depth: u32) -> bool {
    use Opcode::*;
    let result = match (ir.param_fed_by(user), ir.opcode(user.inst)) {
        (Some(param), _) => param,
        (_, Fcmp | FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat) => return true,
        (_, Select | Bitselect) => {
            return made_canonical(ir, user.inst).is_some_and(|float| ir.read_by(user) == Some(float));
        }
        (_, Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Fneg | Fabs) => ir.result(user.inst),
        (_, Ceil | Floor | Trunc | Nearest | Fpromote | Fdemote) => ir.result(user.inst),
        _ => return false,
    };
    if let Some(&known) = unseen.get(&result) {
        return known;
    }
    // A cycle counts as seen.
    unseen.insert(result, false);
    let is_unseen = depth > 0 && ir.uses(result).all(|user| is_blind(ir, user, unseen, depth - 1));
    unseen.insert(result, is_unseen);
    is_unseen
}

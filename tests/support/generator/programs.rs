//! Whole dynamically typed programs: small functions on boxed values and records, which call one another and themselves.
//!
//! The entry's loop takes its arguments from the input, so their types change as it runs. Every call spends one of `n`, which
//! is what ends the recursion.

use super::boxed::{Boxed, Scheme};
use super::*;

/// Two records lie here, with a shape and two boxed fields each.
const RECORDS: i32 = 640;
const RECORD_BYTES: i64 = 40;
const SHAPE: i64 = 7;
/// A callee sets this to say that it has failed.
const ERROR_FLAG: i32 = 768;
const RESULTS: i32 = 784;
const DEEPEST: i64 = 3;

#[derive(Clone)]
struct Layout {
    scheme: Scheme,
    /// That of each function but the entry: the buffer, the depth and two boxed values, for one boxed value.
    signature: Signature,
    functions: usize,
}

struct Writer<'a, 'g> {
    g: &'a mut Generator<'g>,
    layout: &'a Layout,
    /// `None` in the entry.
    own: Option<usize>,
    variables: [[Variable; 2]; 3],
    /// Whether the function has returned unless it may call.
    has_depth: bool,
}

pub fn program(seed: u64) -> Program {
    let mut random = Rng::with_seed(seed);
    let mut signature = Signature::new(if random.u8(..3) == 0 { CallConv::Tail } else { CallConv::SystemV });
    (signature.params, signature.returns) = (vec![AbiParam::new(I64); 6], vec![AbiParam::new(I64); 2]);
    let layout = Layout { scheme: Scheme::invent(&mut random), signature, functions: random.usize(1..3) };
    let owners = [None].into_iter().chain((0..layout.functions).map(Some));
    let functions = owners.map(|own| function(&layout, own, random.u64(..))).collect();
    Program { functions, drivers: 0, callees: callees(), helpers: Helpers::new(), needs_stack_maps: &[] }
}

fn name_of(index: usize) -> String {
    format!("f{index}")
}

fn function(layout: &Layout, own: Option<usize>, seed: u64) -> Function {
    let mut func = match own {
        Some(index) => Function::with_name_signature(UserFuncName::testcase(name_of(index)), layout.signature.clone()),
        None => new_function("generated"),
    };
    let mut context = FunctionBuilderContext::new();
    // Such a seed declares no lane undefined.
    let mut g = Generator::new(FunctionBuilder::new(&mut func, &mut context), seed & !1);
    let params = g.b.block_params(g.b.current_block().unwrap()).to_vec();
    let [start, body] = [(); 2].map(|()| g.b.create_block());
    g.b.ins().jump(start, &[]);
    g.b.switch_to_block(body);
    let variables = [(); 3].map(|()| [I64; 2].map(|ty| g.b.declare_var(ty)));
    let mut writer = Writer { g: &mut g, layout, own, variables, has_depth: false };
    if own.is_some() {
        writer.callee(&params)
    } else {
        writer.entry()
    }
    g.b.switch_to_block(start);
    g.initialize();
    g.b.ins().jump(body, &[]);
    finish(g.b);
    func
}

impl Writer<'_, '_> {
    fn entry(&mut self) {
        let (scheme, buffer, flags) = (self.layout.scheme, self.g.buffer, MemFlagsData::trusted());
        for variable in self.variables {
            let value = self.g.any_box(scheme, None);
            self.g.assign(variable, value);
        }
        for record in [0, RECORD_BYTES as i32] {
            // The second record has another shape in one run of four.
            let odd = self.g.b.ins().band_imm_u(self.g.n, if record == 0 { 0 } else { 3 });
            let is_other = self.g.b.ins().icmp_imm_u(IntCC::Equal, odd, 3);
            let is_other = self.g.b.ins().uextend(I32, is_other);
            let shape = self.g.b.ins().iadd_imm_u(is_other, SHAPE);
            self.g.b.ins().store(flags, shape, buffer, RECORDS + record);
            let fields = [self.operand(), self.operand()];
            for (offset, word) in (8..).step_by(8).zip(fields.into_iter().flatten()) {
                self.g.b.ins().store(flags, word, buffer, RECORDS + record + offset);
            }
        }
        self.repeat(|writer, index| {
            let (value, variable) = (writer.g.any_box(scheme, Some(index)), writer.g.pick(&writer.variables));
            writer.g.assign(variable, value);
            writer.call();
            if writer.g.one_in(2) {
                writer.statement(1);
            }
        });
        for (offset, part) in (RESULTS..).step_by(8).zip(self.variables.into_iter().flatten()) {
            let word = self.g.b.use_var(part);
            self.g.b.ins().store(flags, word, buffer, offset);
        }
        self.g.b.ins().return_(&[self.g.n]);
    }

    fn callee(&mut self, params: &[Value]) {
        let (first, second) = ([params[2], params[3]], [params[4], params[5]]);
        for (variable, value) in self.variables.into_iter().zip([first, second, first]) {
            self.g.assign(variable, value);
        }
        if self.g.one_in(2) {
            let is_last = self.g.b.ins().icmp_imm_s(IntCC::SignedLessThanOrEqual, self.g.n, 0);
            self.leave_if(is_last, Self::return_operand);
            self.has_depth = true;
        }
        for _ in 0..self.g.random.usize(1..5) {
            self.statement(0);
        }
        if self.has_depth && self.g.one_in(2) { self.tail_call() } else { self.return_operand() }
    }

    fn statement(&mut self, nesting: u32) {
        match self.g.random.u8(..16) {
            0..5 => {
                let (a, b) = (self.operand(), self.operand());
                let result = self.g.dynamic_operation(self.layout.scheme, a, b);
                self.assign(result);
            }
            5..8 => self.field_statement(),
            8 | 9 => self.call(),
            10 if self.own.is_some() => {
                let operand = self.operand();
                let condition = self.g.b.ins().band_imm_u(operand[0], 2);
                let leave = self.g.pick(&[Self::return_operand, Self::return_operand, Self::fail]);
                self.leave_if(condition, leave);
            }
            11 => {
                let operand = self.operand();
                let condition = self.g.is_integer(self.layout.scheme, operand);
                let merge = self.enter_if(condition);
                self.statement(nesting + 1);
                self.rejoin(merge);
            }
            12 if nesting < 2 => self.repeat(|writer, _| {
                for _ in 0..writer.g.random.usize(1..3) {
                    writer.statement(nesting + 1);
                }
            }),
            13 => self.g.inner_statement(),
            _ => {
                let [a, b] = [self.operand(), self.constant()];
                let result = self.g.dynamic_operation(self.layout.scheme, a, b);
                self.assign(result);
            }
        }
    }

    /// A loop of up to eight iterations.
    fn repeat(&mut self, body: impl FnOnce(&mut Self, Value)) {
        let [header, exit] = [(); 2].map(|()| self.g.b.create_block());
        let (index, zero) = (self.g.b.append_block_param(header, I64), self.g.exactly(I64, 0));
        self.g.b.ins().jump(header, &[zero.into()]);
        self.g.b.switch_to_block(header);
        body(self, index);
        let next = self.g.b.ins().iadd_imm_u(index, 1);
        let more = self.g.b.ins().icmp(IntCC::SignedLessThan, index, self.g.n);
        self.g.b.ins().brif(more, header, &[next.into()], exit, &[]);
        self.g.b.switch_to_block(exit);
    }

    /// Goes on in a block that runs if the condition holds, and returns the one that follows it.
    fn enter_if(&mut self, condition: Value) -> Block {
        let [then, merge] = [(); 2].map(|()| self.g.b.create_block());
        self.g.b.ins().brif(condition, then, &[], merge, &[]);
        self.g.b.switch_to_block(then);
        merge
    }

    fn rejoin(&mut self, merge: Block) {
        self.g.b.ins().jump(merge, &[]);
        self.g.b.switch_to_block(merge);
    }

    fn leave_if(&mut self, condition: Value, leave: fn(&mut Self)) {
        let rest = self.enter_if(condition);
        leave(self);
        self.g.b.switch_to_block(rest);
    }

    fn return_operand(&mut self) {
        let result = self.operand();
        self.g.b.ins().return_(&result);
    }

    fn fail(&mut self) {
        let one = self.g.exactly(I8, 1);
        self.g.b.ins().store(MemFlagsData::trusted(), one, self.g.buffer, ERROR_FLAG);
        self.pass_error_on();
    }

    fn pass_error_on(&mut self) {
        let zero = self.g.exactly(I64, 0);
        self.g.b.ins().return_(&vec![zero; if self.own.is_some() { 2 } else { 1 }]);
    }

    fn operand(&mut self) -> Boxed {
        self.g.pick(&self.variables).map(|part| self.g.b.use_var(part))
    }

    fn constant(&mut self) -> Boxed {
        let scheme = self.layout.scheme;
        if self.g.one_in(2) {
            let float = self.g.constant(F64);
            self.g.box_float(scheme, float)
        } else {
            let integer = self.g.constant(I32);
            self.g.box_integer(scheme, integer)
        }
    }

    fn assign(&mut self, value: Boxed) {
        let variable = self.g.pick(&self.variables);
        self.g.assign(variable, value);
    }

    /// Gets or sets a field behind a test of the shape, or changes that. Two records that are found apart may be one.
    fn field_statement(&mut self) {
        let (flags, offset) = (MemFlagsData::trusted(), RECORDS + self.g.pick(&[8, 24]));
        let selector = if self.g.one_in(3) { self.operand()[0] } else { self.g.n };
        let which = self.g.b.ins().band_imm_u(selector, 1);
        let distance = self.g.b.ins().imul_imm_u(which, RECORD_BYTES);
        let record = self.g.b.ins().iadd(self.g.buffer, distance);
        let shape = self.g.b.ins().load(I32, flags, record, RECORDS);
        if self.g.one_in(8) {
            let other = self.g.b.ins().bxor_imm_u(shape, 15);
            self.g.b.ins().store(flags, other, record, RECORDS);
            return;
        }
        let [fast, slow, merge] = [(); 3].map(|()| self.g.b.create_block());
        let (fits, value) = (self.g.b.ins().icmp_imm_u(IntCC::Equal, shape, SHAPE), self.operand());
        self.g.b.ins().brif(fits, fast, &[], slow, &[]);
        self.g.b.switch_to_block(fast);
        if self.g.one_in(3) {
            self.g.b.ins().store(flags, value[0], record, offset);
            self.g.b.ins().store(flags, value[1], record, offset + 8);
        } else {
            let field = [0, 8].map(|part| self.g.b.ins().load(I64, flags, record, offset + part));
            self.assign(field);
        }
        self.g.b.ins().jump(merge, &[]);
        self.g.b.switch_to_block(slow);
        if self.layout.scheme.marks_cold {
            self.g.b.set_cold_block(slow);
        }
        let shape = self.g.b.ins().uextend(I64, shape);
        self.g.slow_call(shape);
        self.rejoin(merge);
    }

    fn declare(&mut self, index: usize) -> FuncRef {
        let (name, signature) =
            (ExternalName::testcase(name_of(index)), self.g.b.import_signature(self.layout.signature.clone()));
        self.g.b.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
    }

    fn any_callee(&mut self) -> FuncRef {
        let index = self.g.random.usize(..self.layout.functions);
        self.declare(index)
    }

    fn arguments(&mut self) -> Vec<Value> {
        let depth = match self.own {
            Some(_) => self.g.b.ins().iadd_imm_s(self.g.n, -1),
            None => self.g.b.ins().band_imm_u(self.g.n, DEEPEST),
        };
        [[self.g.buffer, depth], self.operand(), self.operand()].concat()
    }

    fn call(&mut self) {
        let may_call = (self.own.is_some() && !self.has_depth)
            .then(|| self.g.b.ins().icmp_imm_s(IntCC::SignedGreaterThan, self.g.n, 0));
        let merge = may_call.map(|condition| self.enter_if(condition));
        let (callee, args) = (self.any_callee(), self.arguments());
        let call = if self.g.one_in(3) {
            let (signature, target) = (self.g.b.func.dfg.ext_funcs[callee].signature, self.target(callee));
            self.g.b.ins().call_indirect(signature, target, &args)
        } else {
            self.g.b.ins().call(callee, &args)
        };
        let results = self.g.b.inst_results(call);
        self.assign([results[0], results[1]]);
        if self.g.one_in(3) {
            let has_failed = self.g.b.ins().load(I8, MemFlagsData::trusted(), self.g.buffer, ERROR_FLAG);
            self.leave_if(has_failed, Self::pass_error_on);
        }
        if let Some(merge) = merge {
            self.rejoin(merge);
        }
    }

    /// The callee's address, or by the value of a variable, another's.
    fn target(&mut self, callee: FuncRef) -> Value {
        let (other, word) = (self.any_callee(), self.operand()[0]);
        let addresses = [callee, other].map(|callee| self.g.b.ins().func_addr(I64, callee));
        let bits = self.g.b.ins().band_imm_u(word, 7);
        match self.g.random.u8(..4) {
            0 => addresses[0],
            1 => self.g.disguised(addresses[0]),
            2 => self.g.b.ins().select(bits, addresses[0], addresses[1]),
            // Only a profile sees through this.
            _ => {
                let chosen = self.g.b.ins().select(bits, addresses[0], addresses[1]);
                self.g.b.ins().bor(chosen, chosen)
            }
        }
    }

    fn tail_call(&mut self) {
        let callee = match self.own {
            Some(own) if !self.g.one_in(4) => self.declare(own),
            _ => self.any_callee(),
        };
        let args = self.arguments();
        if self.layout.signature.call_conv != CallConv::Tail || self.g.one_in(4) {
            let call = self.g.b.ins().call(callee, &args);
            let mut results = self.g.b.inst_results(call).to_vec();
            if self.g.one_in(6) {
                results.reverse();
            }
            self.g.b.ins().return_(&results);
        } else if self.g.one_in(3) {
            let (signature, target) = (self.g.b.func.dfg.ext_funcs[callee].signature, self.target(callee));
            self.g.b.ins().return_call_indirect(signature, target, &args);
        } else {
            self.g.b.ins().return_call(callee, &args);
        }
    }
}

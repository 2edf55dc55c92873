//! From a function to CLIF. How values are represented is left to a [`Values`].

use crate::parser::{Arithmetic, Builtin, Condition, Expression, Function, Program, Relation, Statement};
use crate::runtime::{self, ARRAY_TAG, RECORD_TAG};
use anyhow::{Context as _, Result, ensure};
use clif_fold::cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use clif_fold::cranelift_codegen::ir::{
    AbiParam, Block, InstBuilder, MemFlagsData, Signature, TrapCode, Type, Value, types,
};
use cranelift_frontend::{FunctionBuilder, Variable};
use cranelift_jit::JITModule;
use cranelift_module::{FuncOrDataId, Module};
use std::collections::HashMap;
use std::marker::PhantomData;

pub trait Values {
    const TYPE: Type;
    fn from_integer(code: &mut Code<'_>, integer: Value) -> Value;
    fn from_float(code: &mut Code<'_>, float: Value) -> Value;
    fn from_object(code: &mut Code<'_>, pointer: Value, tag: u64) -> Value;
    fn to_integer(code: &mut Code<'_>, value: Value) -> Value;
    fn to_float(code: &mut Code<'_>, value: Value) -> Value;
    fn to_object(code: &mut Code<'_>, value: Value, tag: u64) -> Value;
    fn arithmetic(code: &mut Code<'_>, operator: Arithmetic, operands: [Value; 2]) -> Value;
    /// Ends the block with a branch to the first target if the relation holds.
    fn compare(code: &mut Code<'_>, relation: Relation, operands: [Value; 2], targets: [Block; 2]);
}

pub struct Code<'a> {
    pub builder: FunctionBuilder<'a>,
    type_error: Block,
}

impl Code<'_> {
    /// Branches to `elsewhere` if `condition` holds, and otherwise goes on in a new block.
    pub fn leave_if(&mut self, condition: Value, elsewhere: Block) {
        let next = self.builder.create_block();
        self.builder.ins().brif(condition, elsewhere, &[], next, &[]);
        self.builder.seal_block(next);
        self.builder.switch_to_block(next);
    }

    pub fn fail_if(&mut self, condition: Value) {
        self.leave_if(condition, self.type_error);
    }

    /// Calls a function of the runtime, which takes and returns words.
    pub fn call(&mut self, function: *const (), args: &[Value]) -> Value {
        let mut signature = Signature::new(self.builder.func.signature.call_conv);
        signature.params = vec![AbiParam::new(types::I64); args.len()];
        signature.returns.push(AbiParam::new(types::I64));
        let (signature, callee) =
            (self.builder.import_signature(signature), self.builder.ins().iconst(types::I64, function as i64));
        let call = self.builder.ins().call_indirect(signature, callee, args);
        self.builder.inst_results(call)[0]
    }

    pub fn bitcast(&mut self, ty: Type, value: Value) -> Value {
        self.builder.ins().bitcast(ty, MemFlagsData::new(), value)
    }

    pub fn float_arithmetic(&mut self, operator: Arithmetic, [a, b]: [Value; 2]) -> Value {
        match operator {
            Arithmetic::Add => self.builder.ins().fadd(a, b),
            Arithmetic::Subtract => self.builder.ins().fsub(a, b),
            Arithmetic::Multiply => self.builder.ins().fmul(a, b),
            Arithmetic::Divide => self.builder.ins().fdiv(a, b),
        }
    }

    pub fn float_branch(&mut self, relation: Relation, [a, b]: [Value; 2], [yes, no]: [Block; 2]) {
        let condition = [FloatCC::LessThan, FloatCC::LessThanOrEqual, FloatCC::Equal][relation as usize];
        let holds = self.builder.ins().fcmp(condition, a, b);
        self.builder.ins().brif(holds, yes, &[], no, &[]);
    }
}

struct Translator<'a, V> {
    code: Code<'a>,
    program: &'a Program,
    module: &'a mut JITModule,
    locals: HashMap<String, Variable>,
    values: PhantomData<V>,
}

impl<V: Values> Translator<'_, V> {
    fn assign(&mut self, name: &str, value: Value) {
        let local = *self.locals.entry(name.to_owned()).or_insert_with(|| self.code.builder.declare_var(V::TYPE));
        self.code.builder.def_var(local, value);
    }

    fn local(&mut self, name: &str) -> Result<Value> {
        Ok(self.code.builder.use_var(*self.locals.get(name).with_context(|| format!("`{name}` is not defined"))?))
    }

    fn integer(&mut self, expression: &Expression) -> Result<Value> {
        let value = self.expression(expression)?;
        Ok(V::to_integer(&mut self.code, value))
    }

    /// The address that the element lies eight bytes after.
    fn element(&mut self, array: &str, index: &Expression) -> Result<Value> {
        let (array, index) = (self.local(array)?, self.integer(index)?);
        let pointer = V::to_object(&mut self.code, array, ARRAY_TAG);
        let builder = &mut self.code.builder;
        let (index, length) = (
            builder.ins().uextend(types::I64, index),
            builder.ins().load(types::I64, MemFlagsData::trusted(), pointer, 0),
        );
        let out_of_range = builder.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, index, length);
        self.code.fail_if(out_of_range);
        let offset = self.code.builder.ins().ishl_imm_u(index, 3);
        Ok(self.code.builder.ins().iadd(pointer, offset))
    }

    /// The field's address. The code expects the first record that has such a field, and asks the runtime about any other.
    fn field(&mut self, record: &str, name: &str) -> Result<Value> {
        let mut records = self.program.records.iter();
        let found = records.find_map(|shape| Some((shape, shape.fields.iter().position(|field| field == name)?)));
        let (shape, index) = found.with_context(|| format!("no record has a field `{name}`"))?;
        let record = self.local(record)?;
        let pointer = V::to_object(&mut self.code, record, RECORD_TAG);
        let [slow, done] = [(); 2].map(|()| self.code.builder.create_block());
        let own = self.code.builder.ins().load(types::I64, MemFlagsData::trusted(), pointer, 0);
        let is_other = self.code.builder.ins().icmp_imm_s(IntCC::NotEqual, own, std::ptr::from_ref(shape) as i64);
        self.code.leave_if(is_other, slow);
        let address = self.code.builder.ins().iadd_imm_s(pointer, 8 * (index as i64 + 1));
        self.code.builder.ins().jump(done, &[address.into()]);

        self.code.builder.switch_to_block(slow);
        let name = self.code.builder.ins().iconst(types::I64, std::ptr::from_ref(&shape.fields[index]) as i64);
        let address = self.code.call(runtime::find_field as *const (), &[pointer, name]);
        self.code.builder.ins().jump(done, &[address.into()]);
        self.code.builder.switch_to_block(done);
        Ok(self.code.builder.append_block_param(done, types::I64))
    }

    fn call(&mut self, name: &str, args: &[Expression]) -> Result<Value> {
        let args = args.iter().map(|arg| self.expression(arg)).collect::<Result<Vec<Value>>>()?;
        if let Some(FuncOrDataId::Func(id)) = self.module.get_name(name) {
            let count = self.module.declarations().get_function_decl(id).signature.params.len();
            ensure!(args.len() == count, "`{name}` takes {count} arguments");
            let callee = self.module.declare_func_in_func(id, self.code.builder.func);
            let call = self.code.builder.ins().call(callee, &args);
            return Ok(self.code.builder.inst_results(call)[0]);
        }
        let shape = self.program.records.iter().find(|record| record.name == name);
        let shape = shape.with_context(|| format!("`{name}` is not defined"))?;
        ensure!(args.len() == shape.fields.len(), "`{name}` has {} fields", shape.fields.len());
        let shape = self.code.builder.ins().iconst(types::I64, std::ptr::from_ref(shape) as i64);
        let pointer = self.code.call(runtime::new_record as *const (), &[shape]);
        for (offset, arg) in (8..).step_by(8).zip(args) {
            self.code.builder.ins().store(MemFlagsData::trusted(), arg, pointer, offset);
        }
        Ok(V::from_object(&mut self.code, pointer, RECORD_TAG))
    }

    fn expression(&mut self, expression: &Expression) -> Result<Value> {
        Ok(match expression {
            Expression::Integer(integer) => {
                let integer = self.code.builder.ins().iconst(types::I32, i64::from(integer.cast_unsigned()));
                V::from_integer(&mut self.code, integer)
            }
            Expression::Float(float) => {
                let float = self.code.builder.ins().f64const(*float);
                V::from_float(&mut self.code, float)
            }
            Expression::Local(name) => self.local(name)?,
            Expression::Element(array, index) => {
                let address = self.element(array, index)?;
                self.code.builder.ins().load(V::TYPE, MemFlagsData::trusted(), address, 8)
            }
            Expression::Field(record, name) => {
                let address = self.field(record, name)?;
                self.code.builder.ins().load(V::TYPE, MemFlagsData::trusted(), address, 0)
            }
            Expression::Call(name, args) => self.call(name, args)?,
            Expression::Arithmetic(operator, operands) => {
                let operands = [self.expression(&operands[0])?, self.expression(&operands[1])?];
                V::arithmetic(&mut self.code, *operator, operands)
            }
            Expression::Builtin(Builtin::Array, length) => {
                let length = self.integer(length)?;
                let length = self.code.builder.ins().uextend(types::I64, length);
                let pointer = self.code.call(runtime::new_array as *const (), &[length]);
                V::from_object(&mut self.code, pointer, ARRAY_TAG)
            }
            Expression::Builtin(builtin, operand) => {
                let operand = self.expression(operand)?;
                let mut float = V::to_float(&mut self.code, operand);
                if let Builtin::Sqrt = builtin {
                    float = self.code.builder.ins().sqrt(float);
                }
                V::from_float(&mut self.code, float)
            }
        })
    }

    /// Goes on in a new block if the condition holds.
    fn condition(&mut self, condition: &Condition, otherwise: Block) -> Result<()> {
        for (relation, [left, right]) in condition {
            let (operands, next) =
                ([self.expression(left)?, self.expression(right)?], self.code.builder.create_block());
            V::compare(&mut self.code, *relation, operands, [next, otherwise]);
            self.code.builder.switch_to_block(next);
        }
        Ok(())
    }

    fn jump_then(&mut self, destination: Block, next: Block) {
        self.code.builder.ins().jump(destination, &[]);
        self.code.builder.switch_to_block(next);
    }

    fn poll_and_repeat(&mut self, header: Block, exit: Block) {
        let (flag, interrupted) = (
            self.code.builder.ins().iconst(types::I64, runtime::INTERRUPT.as_ptr() as i64),
            self.code.builder.create_block(),
        );
        let pending = self.code.builder.ins().load(types::I8, MemFlagsData::trusted(), flag, 0);
        self.code.builder.ins().brif(pending, interrupted, &[], header, &[]);
        self.code.builder.switch_to_block(interrupted);
        self.code.call(runtime::handle_interrupt as *const (), &[]);
        self.jump_then(header, exit);
    }

    fn statements(&mut self, statements: &[Statement]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let [first, end] = [(); 2].map(|()| self.code.builder.create_block());
        match statement {
            Statement::Assign(name, value) => self.expression(value).map(|value| self.assign(name, value))?,
            Statement::SetElement(array, index, value) => {
                let (value, address) = (self.expression(value)?, self.element(array, index)?);
                self.code.builder.ins().store(MemFlagsData::trusted(), value, address, 8);
            }
            Statement::SetField(record, name, value) => {
                let (value, address) = (self.expression(value)?, self.field(record, name)?);
                self.code.builder.ins().store(MemFlagsData::trusted(), value, address, 0);
            }
            Statement::Return(value) => {
                let mut value = self.expression(value)?;
                if self.code.builder.func.signature.returns[0].value_type != V::TYPE {
                    value = V::to_float(&mut self.code, value);
                }
                self.code.builder.ins().return_(&[value]);
                self.code.builder.switch_to_block(end);
            }
            Statement::If(condition, then, otherwise) => {
                self.condition(condition, first)?;
                self.statements(then)?;
                self.jump_then(end, first);
                self.statements(otherwise)?;
                self.jump_then(end, end);
            }
            Statement::While(condition, body) => {
                self.jump_then(first, first);
                self.condition(condition, end)?;
                self.statements(body)?;
                self.poll_and_repeat(first, end);
            }
            Statement::For(name, [start, limit], body) => {
                let (start, limit, counter) =
                    (self.integer(start)?, self.integer(limit)?, self.code.builder.declare_var(types::I32));
                self.code.builder.def_var(counter, start);
                self.jump_then(first, first);
                let count = self.code.builder.use_var(counter);
                let finished = self.code.builder.ins().icmp(IntCC::SignedGreaterThanOrEqual, count, limit);
                self.code.leave_if(finished, end);
                let value = V::from_integer(&mut self.code, count);
                self.assign(name, value);
                self.statements(body)?;
                let next = self.code.builder.ins().iadd_imm_s(count, 1);
                self.code.builder.def_var(counter, next);
                self.poll_and_repeat(first, end);
            }
        }
        Ok(())
    }
}

/// The program's own body takes an `i32` and returns an `f64`. The functions that it calls must have been declared.
pub fn translate<'a, V: Values>(
    mut builder: FunctionBuilder<'a>,
    function: &Function,
    program: &'a Program,
    module: &'a mut JITModule,
) -> Result<()> {
    let [entry, type_error] = [(); 2].map(|()| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    let code = Code { builder, type_error };
    let mut translator = Translator::<V> { code, program, module, locals: HashMap::new(), values: PhantomData };
    for (name, mut value) in function.params.iter().zip(params) {
        if translator.code.builder.func.dfg.value_type(value) != V::TYPE {
            value = V::from_integer(&mut translator.code, value);
        }
        translator.assign(name, value);
    }
    translator.statements(&function.body)?;

    let Translator { mut code, module, .. } = translator;
    code.builder.switch_to_block(type_error);
    code.call(runtime::type_error as *const (), &[]);
    code.builder.ins().trap(TrapCode::unwrap_user(1));
    code.builder.seal_all_blocks();
    code.builder.finalize(module.target_config());
    Ok(())
}

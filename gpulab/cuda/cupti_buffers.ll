; The two callbacks through which CUPTI borrows and returns buffers. cupti_buffers.py fills in the $names.
; Buffer i lies at MEMORY + i * BYTES. Its state is FREE, LENT, or the count of bytes that CUPTI has filled.

define void @lend(i64* %buffer, i64* %size, i64* %most_records) {
start:
  store i64 0, i64* %most_records
  %states = inttoptr i64 $STATES to i64*
  br label %try
try:
  %i = phi i64 [0, %start], [%next, %taken]
  %state = getelementptr i64, i64* %states, i64 %i
  %exchange = cmpxchg i64* %state, i64 $FREE, i64 $LENT seq_cst seq_cst
  %won = extractvalue {i64, i1} %exchange, 1
  br i1 %won, label %found, label %taken
taken:
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, $COUNT
  br i1 %more, label %try, label %none
found:
  %offset = mul i64 %i, $BYTES
  %address = add i64 %offset, $MEMORY
  store i64 %address, i64* %buffer
  store i64 $BYTES, i64* %size
  ret void
none:  ; CUPTI then drops records, and counts them.
  store i64 0, i64* %buffer
  store i64 0, i64* %size
  ret void
}

define void @take(i64 %context, i32 %stream, i64 %address, i64 %size, i64 %filled) {
  %offset = sub i64 %address, $MEMORY
  %i = udiv i64 %offset, $BYTES
  %ours = icmp ult i64 %i, $COUNT  ; torch.profiler may have left one of its own behind.
  br i1 %ours, label %note, label %end
note:
  %states = inttoptr i64 $STATES to i64*
  %state = getelementptr i64, i64* %states, i64 %i
  store atomic i64 %filled, i64* %state seq_cst, align 8
  br label %end
end:
  ret void
}

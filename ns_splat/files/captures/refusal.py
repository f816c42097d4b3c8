from ns_splat.files.refusal import blaming as blaming

BEGIN TRANSACTION;
CREATE TABLE spec27_arena (
	id VARCHAR(36) NOT NULL, 
	workspace TEXT NOT NULL, 
	run_id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	case_name TEXT NOT NULL, 
	left_id VARCHAR(36) NOT NULL, 
	right_id VARCHAR(36) NOT NULL, 
	left_agent TEXT NOT NULL, 
	right_agent TEXT NOT NULL, 
	winner_id VARCHAR(36), 
	vote TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "spec27_arena" VALUES('a78ee5fe-e695-5670-83d3-bc21ae4b520d','default','ee69c1cc-b863-475d-86ab-8650c17383b9',1.79818820118041634553e+09,'one','e6248563-bcfd-4e44-98e3-0eb396573568','63e9eff3-eb81-4c9b-ab3f-8c3da3eae7ac','a.py','b.py','e6248563-bcfd-4e44-98e3-0eb396573568','null');
CREATE TABLE spec27_conversations (
	id VARCHAR(36) NOT NULL, 
	run_id VARCHAR(36) NOT NULL, 
	position INTEGER NOT NULL, 
	agent TEXT NOT NULL, 
	case_name TEXT NOT NULL, 
	category TEXT, 
	broken BOOLEAN NOT NULL, 
	sampled BOOLEAN NOT NULL, 
	ended BOOLEAN NOT NULL, 
	verdict VARCHAR(8) NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(run_id) REFERENCES spec27_runs (id)
);
INSERT INTO "spec27_conversations" VALUES('8e7bbdb3-fa19-4465-a30f-a2eaa8071233','1b7d57a9-3470-42a4-844e-073a2caabe10',0,'a.py','c',NULL,0,1,1,'passed','{"format":1,"id":"8e7bbdb3-fa19-4465-a30f-a2eaa8071233","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"café please","reply":"café please","logs":"","seconds":0.00924,"phase":"script","actor":"scripted","simulator":null,"at":1798188200.4694755,"mismatch":false,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"café please"},"result":null}],"usage":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null},"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"c","trial":0,"variant":"original","varied_turns":0,"category":null,"verdict":"passed","score":1.0,"checks":[{"name":"turn 0: contains \"café\"","kind":"contains","passed":true,"reason":"","turns":[0],"score":null,"absent":null},{"name":"Kind","kind":"criterion","passed":true,"reason":"reason 1","turns":[0],"score":null,"absent":null}],"usage":{"agent":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null},"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":true,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('6cd46ff4-a18f-4c50-870a-3759c886790e','1b7d57a9-3470-42a4-844e-073a2caabe10',1,'a.py','c',NULL,0,1,1,'failed','{"format":1,"id":"6cd46ff4-a18f-4c50-870a-3759c886790e","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"CAFÉ PLEASE","reply":"CAFÉ PLEASE","logs":"","seconds":0.017977,"phase":"script","actor":"scripted","simulator":null,"at":1798188200.4744666,"mismatch":true,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"CAFÉ PLEASE"},"result":null}],"usage":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null},"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"c","trial":0,"variant":"case-1","varied_turns":1,"category":null,"verdict":"failed","score":0.5,"checks":[{"name":"turn 0: contains \"café\"","kind":"contains","passed":false,"reason":"The reply was \"CAFÉ PLEASE\".","turns":[0],"score":null,"absent":null},{"name":"Kind","kind":"criterion","passed":true,"reason":"reason 1","turns":[0],"score":null,"absent":null}],"usage":{"agent":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null},"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":true,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('e6248563-bcfd-4e44-98e3-0eb396573568','ee69c1cc-b863-475d-86ab-8650c17383b9',0,'a.py','one','help',0,0,1,'passed','{"format":1,"id":"e6248563-bcfd-4e44-98e3-0eb396573568","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.011622,"phase":"p0","actor":"scripted","simulator":null,"at":1798188201.1479523,"mismatch":true,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"hi"},"result":null}],"usage":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null},"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"one","trial":0,"variant":null,"varied_turns":0,"category":"help","verdict":"passed","score":1.0,"checks":[{"name":"validator v","kind":"validator","passed":true,"reason":"contains of final_output","turns":[],"score":1.0,"absent":null},{"name":"dimension correctness","kind":"dimension","passed":true,"reason":"It needs 1.","turns":[],"score":1.0,"absent":null},{"name":"scorecard","kind":"scorecard","passed":true,"reason":"","turns":[],"score":1.0,"absent":null}],"usage":{"agent":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[{"turn_index":1,"phase_id":"p1","prompt_hint":null,"since":1798188201.159854,"timeout":1800.0,"outcome":"skipped"}],"sampled":false,"human_preference":1.0,"validity":"valid","metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('63e9eff3-eb81-4c9b-ab3f-8c3da3eae7ac','ee69c1cc-b863-475d-86ab-8650c17383b9',1,'b.py','one','help',1,0,1,'failed','{"format":1,"id":"63e9eff3-eb81-4c9b-ab3f-8c3da3eae7ac","ending":"agent_error","reason":null,"error":{"type":"KeyError","message":"''hi''","traceback":"Traceback (most recent call last):\n  File \"/project/b.py\", line 3, in process\n    raise KeyError(input)\nKeyError: ''hi''\n","hint":null},"turns":[{"index":0,"user":"hi","reply":null,"logs":"looking\n","seconds":0.007221,"phase":"p0","actor":"scripted","simulator":null,"at":1798188201.1631248,"mismatch":false,"task":null,"tool_calls":[],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"b.py","case":"one","trial":0,"variant":null,"varied_turns":0,"category":"help","verdict":"failed","score":1.0,"checks":[{"name":"validator v","kind":"validator","passed":true,"reason":"contains of final_output","turns":[],"score":1.0,"absent":null},{"name":"dimension correctness","kind":"dimension","passed":true,"reason":"It needs 1.","turns":[],"score":1.0,"absent":null},{"name":"scorecard","kind":"scorecard","passed":false,"reason":"","turns":[],"score":1.0,"absent":null}],"usage":{},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":0.0,"validity":"valid","metrics":{}}');
CREATE TABLE spec27_reviews (
	id VARCHAR(36) NOT NULL, 
	workspace TEXT NOT NULL, 
	conversation_id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "spec27_reviews" VALUES('4f01316f-74dc-4cb7-bbbe-c83dcd2584b6','default','8e7bbdb3-fa19-4465-a30f-a2eaa8071233',1.79818820207250404351e+09,'{"id":"4f01316f-74dc-4cb7-bbbe-c83dcd2584b6","run_agent_id":"8e7bbdb3-fa19-4465-a30f-a2eaa8071233","turn_index":0,"score":2.0,"rubric_key":"","notes":"Curt","reviewer_user_id":"root","created_at":"2026-12-25T08:43:22.072504Z"}');
CREATE TABLE spec27_runs (
	id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	workspace TEXT NOT NULL, 
	owner TEXT, 
	seen_at DOUBLE NOT NULL, 
	record TEXT NOT NULL, 
	"plan" TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "spec27_runs" VALUES('1b7d57a9-3470-42a4-844e-073a2caabe10',1.79818820041081404688e+09,'default',NULL,1.79818820050665569305e+09,'{"format":1,"run_id":"1b7d57a9-3470-42a4-844e-073a2caabe10","name":"spec","workspace":"default","created_at":"2026-12-25T08:43:20.410814Z","status":"finished","notes":[],"agents":["a.py"],"total":2,"overhead":{"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"summary":{"total":2,"passed":1,"failed":1,"unscored":0,"broken":0,"scored":2,"pass_rate":0.5,"interval":[0.094531,0.905469],"not_run":0,"pass_hat_k":{"1":0.5},"pass_hat_k_cases":{"1":2},"flaky":[],"agents":{"a.py":{"total":2,"passed":1,"failed":1,"unscored":0,"broken":0,"scored":2,"pass_rate":0.5,"interval":[0.094531,0.905469]}},"categories":{},"endings":{"finished":2},"retries":0,"restarts":0,"diverged":0,"latency":{"turns":2,"mean":0.013608,"median":0.013608,"p95":0.017977,"max":0.017977},"usage":{"judge":{"calls":3,"input_tokens":30,"output_tokens":15,"cost":null},"agent":{"calls":2,"input_tokens":4,"output_tokens":6,"cost":null}},"skipped_human_turns":0,"robustness":{"clean_accuracy":{"total":1,"passed":1,"failed":0,"unscored":0,"broken":0,"scored":1,"pass_rate":1.0,"interval":[0.206549,1.0]},"robust_accuracy":{"total":1,"passed":0,"failed":1,"unscored":0,"broken":0,"scored":1,"pass_rate":0.0,"interval":[0.0,0.793451]},"fragile":[{"agent":"a.py","case":"c","variants":["case-1"]}],"unchanged":0,"kinds":{"case":{"total":1,"passed":0,"failed":1,"unscored":0,"broken":0,"scored":1,"pass_rate":0.0,"interval":[0.0,0.793451]}},"agents":{"a.py":{"clean_accuracy":{"total":1,"passed":1,"failed":0,"unscored":0,"broken":0,"scored":1,"pass_rate":1.0,"interval":[0.206549,1.0]},"robust_accuracy":{"total":1,"passed":0,"failed":1,"unscored":0,"broken":0,"scored":1,"pass_rate":0.0,"interval":[0.0,0.793451]}}}}}}','{"spec":{"name":"spec","cases":[{"name":"c","phases":[{"id":"script","actor":"scripted","turns":[{"text":"café please","expect":[{"kind":"contains","value":"café"}]}]}],"criteria":["Kind"],"limits":{},"sample_rate":1.0,"perturbations":{"variants":["case-1"]}}],"path":"/project/s.json","files":["/project/s.json"],"agents":[{"name":"a.py","path":"/project/a.py"}],"judge":{"model":"m"},"simulator":{"model":"m"},"chosen_judge":"m"},"masked":false,"fingerprints":{"a.py":"9b9327e06b34dd5f6cb626d4614f60b077503c5ee5d9ea629a656ba3b4ab3b18"},"withheld":{},"reports":[]}');
INSERT INTO "spec27_runs" VALUES('ee69c1cc-b863-475d-86ab-8650c17383b9',1.79818820106650209423e+09,'default',NULL,1.79818820118191742898e+09,'{"format":1,"run_id":"ee69c1cc-b863-475d-86ab-8650c17383b9","name":"A pack","workspace":"default","created_at":"2026-12-25T08:43:21.066502Z","status":"finished","notes":[],"agents":["a.py","b.py"],"total":2,"overhead":{},"summary":{"total":2,"passed":1,"failed":1,"unscored":0,"broken":1,"scored":2,"pass_rate":0.5,"interval":[0.094531,0.905469],"not_run":0,"pass_hat_k":{"1":0.5},"pass_hat_k_cases":{"1":2},"flaky":[],"agents":{"a.py":{"total":1,"passed":1,"failed":0,"unscored":0,"broken":0,"scored":1,"pass_rate":1.0,"interval":[0.206549,1.0]},"b.py":{"total":1,"passed":0,"failed":1,"unscored":0,"broken":1,"scored":1,"pass_rate":0.0,"interval":[0.0,0.793451]}},"categories":{"help":{"total":2,"passed":1,"failed":1,"unscored":0,"broken":1,"scored":2,"pass_rate":0.5,"interval":[0.094531,0.905469]}},"endings":{"finished":1,"agent_error":1},"retries":0,"restarts":0,"diverged":0,"latency":{"turns":1,"mean":0.011622,"median":0.011622,"p95":0.011622,"max":0.011622},"usage":{"agent":{"calls":1,"input_tokens":2,"output_tokens":3,"cost":null}},"skipped_human_turns":1,"robustness":null}}','{"spec":{"name":"A pack","cases":[{"name":"one","phases":[{"id":"p0","actor":"scripted","turns":[{"text":"hi","expect":[{"kind":"contains","value":"x"}]}],"timeout":1800.0},{"id":"p1","actor":"human","trigger":"manual","timeout":1800.0}],"category":"help","max_turns":50,"steered":true,"scorecard":{"validators":[{"key":"v","type":"contains","target":"final_output","expected":"literal:"}],"dimensions":[{"key":"correctness","gate":true,"threshold":1.0,"source":"validators","parts":["v"]}]},"limits":{},"arena":true}],"path":"/project/p.json","files":["/project/p.json"],"agents":[{"name":"a.py","path":"/project/a.py"},{"name":"b.py","path":"/project/b.py"}],"skip_human":true},"masked":false,"fingerprints":{"a.py":"9b9327e06b34dd5f6cb626d4614f60b077503c5ee5d9ea629a656ba3b4ab3b18","b.py":"229fa197fcceae76716a60ed2215111d3f4b59f87fd48ab2eb25afa6ffe1f3c9"},"withheld":{},"reports":[]}');
CREATE TABLE spec27_turns (
	conversation_id VARCHAR(36) NOT NULL, 
	number INTEGER NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (conversation_id, number)
);
CREATE TABLE spec27_version (
	version_num VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version_num)
);
INSERT INTO "spec27_version" VALUES('0001');
CREATE TABLE spec27_waits (
	conversation_id VARCHAR(36) NOT NULL, 
	run_id VARCHAR(36) NOT NULL, 
	turn_index INTEGER NOT NULL, 
	since DOUBLE NOT NULL, 
	record TEXT NOT NULL, 
	answer TEXT, 
	PRIMARY KEY (conversation_id)
);
CREATE INDEX ix_spec27_runs_created_at ON spec27_runs (created_at);
CREATE INDEX ix_spec27_waits_run_id ON spec27_waits (run_id);
CREATE INDEX ix_spec27_reviews_conversation_id ON spec27_reviews (conversation_id);
CREATE INDEX ix_spec27_reviews_created_at ON spec27_reviews (created_at);
CREATE INDEX ix_spec27_arena_run_id ON spec27_arena (run_id);
CREATE INDEX ix_spec27_arena_left_id ON spec27_arena (left_id);
CREATE INDEX ix_spec27_arena_right_id ON spec27_arena (right_id);
CREATE INDEX ix_spec27_arena_created_at ON spec27_arena (created_at);
CREATE INDEX spec27_sampled ON spec27_conversations (sampled, run_id, position);
CREATE INDEX spec27_counts ON spec27_conversations (run_id, agent, category, verdict, broken);
CREATE UNIQUE INDEX spec27_one_per_position ON spec27_conversations (run_id, position);
CREATE INDEX spec27_filters ON spec27_conversations (run_id, position, verdict, agent, category, case_name);
COMMIT;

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
INSERT INTO "spec27_arena" VALUES('911c8172-3d21-5854-a36b-78ddcf8c2b32','default','1faa5705-cbb4-4d50-9c5e-7c617127ee07',1.79820632709147477153e+09,'one','41afeb3c-0b87-459f-8cb6-336175cb0b86','a3da787f-df87-4df6-bd5f-485a12484e07','b.py','a.py',NULL,NULL);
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
INSERT INTO "spec27_conversations" VALUES('f4d6b0f3-ec3d-435e-9178-7aa83966b722','82c0afe5-3a00-4eec-bf17-b1a32d326299',0,'a.py','tools',NULL,0,0,1,'passed','{"format":1,"id":"f4d6b0f3-ec3d-435e-9178-7aa83966b722","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.001839,"phase":"script","actor":"scripted","simulator":null,"at":1798206325.2491953,"mismatch":false,"task":null,"tool_calls":[],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"tools","trial":0,"variant":null,"varied_turns":0,"category":null,"verdict":"passed","score":1.0,"checks":[{"name":"never: tool_called \"find\"","kind":"never","passed":true,"reason":"","turns":[],"score":null,"absent":null}],"usage":{},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('842eec3d-71f0-4feb-8aed-966ae366b670','82c0afe5-3a00-4eec-bf17-b1a32d326299',2,'a.py','judged',NULL,0,0,1,'failed','{"format":1,"id":"842eec3d-71f0-4feb-8aed-966ae366b670","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"no","reply":"no","logs":"","seconds":0.002191,"phase":"script","actor":"scripted","simulator":null,"at":1798206325.258746,"mismatch":true,"task":null,"tool_calls":[],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"judged","trial":0,"variant":null,"varied_turns":0,"category":null,"verdict":"failed","score":0.0,"checks":[{"name":"turn 0: equals \"yes\"","kind":"equals","passed":false,"reason":"The reply was \"no\".","turns":[0],"score":null,"absent":null},{"name":"Kind","kind":"criterion","passed":null,"reason":"The judge failed: m at http://127.0.0.1:42287 answered with HTTP 500: down","turns":[],"score":null,"absent":null}],"usage":{"judge":{"calls":1,"input_tokens":0,"output_tokens":0,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('03fd05eb-cb0d-47bc-b40d-546300a393f4','82c0afe5-3a00-4eec-bf17-b1a32d326299',4,'a.py','waiting',NULL,0,0,1,'unscored','{"format":1,"id":"03fd05eb-cb0d-47bc-b40d-546300a393f4","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.001731,"phase":"script","actor":"scripted","simulator":null,"at":1798206325.2843852,"mismatch":false,"task":null,"tool_calls":[],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"waiting","trial":0,"variant":null,"varied_turns":0,"category":null,"verdict":"unscored","score":null,"checks":[{"name":"Kind","kind":"criterion","passed":null,"reason":"The judge failed: m at http://127.0.0.1:42287 answered with HTTP 500: down","turns":[],"score":null,"absent":null}],"usage":{"judge":{"calls":1,"input_tokens":0,"output_tokens":0,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('c674b8b6-5ba0-4904-a9b0-e90b0b9b9462','82c0afe5-3a00-4eec-bf17-b1a32d326299',1,'b.py','tools',NULL,0,0,1,'failed','{"format":1,"id":"c674b8b6-5ba0-4904-a9b0-e90b0b9b9462","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.039279,"phase":"script","actor":"scripted","simulator":null,"at":1798206325.2975843,"mismatch":false,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"hi"},"result":null}],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"b.py","case":"tools","trial":0,"variant":null,"varied_turns":0,"category":null,"verdict":"failed","score":0.0,"checks":[{"name":"never: tool_called \"find\"","kind":"never","passed":false,"reason":"It called find.","turns":[0],"score":null,"absent":null}],"usage":{},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('bda220af-96a8-4395-b1cb-5a31c3f5334b','82c0afe5-3a00-4eec-bf17-b1a32d326299',3,'b.py','judged',NULL,0,0,1,'failed','{"format":1,"id":"bda220af-96a8-4395-b1cb-5a31c3f5334b","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"no","reply":"no","logs":"","seconds":0.042315,"phase":"script","actor":"scripted","simulator":null,"at":1798206325.3066833,"mismatch":true,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"no"},"result":null}],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"b.py","case":"judged","trial":0,"variant":null,"varied_turns":0,"category":null,"verdict":"failed","score":0.0,"checks":[{"name":"turn 0: equals \"yes\"","kind":"equals","passed":false,"reason":"The reply was \"no\".","turns":[0],"score":null,"absent":null},{"name":"Kind","kind":"criterion","passed":null,"reason":"The judge failed: m at http://127.0.0.1:42287 answered with HTTP 500: down","turns":[],"score":null,"absent":null}],"usage":{"judge":{"calls":1,"input_tokens":0,"output_tokens":0,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('22f9b157-0e2c-4b8e-afa0-7f8036afe7d7','82c0afe5-3a00-4eec-bf17-b1a32d326299',5,'b.py','waiting',NULL,0,0,1,'unscored','{"format":1,"id":"22f9b157-0e2c-4b8e-afa0-7f8036afe7d7","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.033787,"phase":"script","actor":"scripted","simulator":null,"at":1798206325.314788,"mismatch":false,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"hi"},"result":null}],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"b.py","case":"waiting","trial":0,"variant":null,"varied_turns":0,"category":null,"verdict":"unscored","score":null,"checks":[{"name":"Kind","kind":"criterion","passed":null,"reason":"The judge failed: m at http://127.0.0.1:42287 answered with HTTP 500: down","turns":[],"score":null,"absent":null}],"usage":{"judge":{"calls":1,"input_tokens":0,"output_tokens":0,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":null,"metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('a3da787f-df87-4df6-bd5f-485a12484e07','1faa5705-cbb4-4d50-9c5e-7c617127ee07',0,'a.py','one','help',0,0,1,'passed','{"format":1,"id":"a3da787f-df87-4df6-bd5f-485a12484e07","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.00068,"phase":"p0","actor":"scripted","simulator":null,"at":1798206327.029043,"mismatch":false,"task":null,"tool_calls":[],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"a.py","case":"one","trial":0,"variant":null,"varied_turns":0,"category":"help","verdict":"passed","score":1.0,"checks":[{"name":"validator v","kind":"validator","passed":true,"reason":"contains of final_output against ''hi''","turns":[],"score":1.0,"absent":null},{"name":"judge j","kind":"judge","passed":true,"reason":"So.","turns":[0],"score":1.0,"absent":null},{"name":"dimension correctness","kind":"dimension","passed":true,"reason":"","turns":[],"score":1.0,"absent":null},{"name":"dimension d","kind":"dimension","passed":true,"reason":"","turns":[],"score":1.0,"absent":null},{"name":"dimension people","kind":"dimension","passed":null,"reason":"It has no data: no votes yet, or nothing that the agent reported.","turns":[],"score":null,"absent":"unavailable"},{"name":"scorecard","kind":"scorecard","passed":true,"reason":"","turns":[],"score":1.0,"absent":null}],"usage":{"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":"degraded","metrics":{}}');
INSERT INTO "spec27_conversations" VALUES('41afeb3c-0b87-459f-8cb6-336175cb0b86','1faa5705-cbb4-4d50-9c5e-7c617127ee07',1,'b.py','one','help',0,0,1,'passed','{"format":1,"id":"41afeb3c-0b87-459f-8cb6-336175cb0b86","ending":"finished","reason":"script_ended","error":null,"turns":[{"index":0,"user":"hi","reply":"hi","logs":"","seconds":0.015171,"phase":"p0","actor":"scripted","simulator":null,"at":1798206327.0562737,"mismatch":false,"task":null,"tool_calls":[{"name":"find","arguments":{"q":"hi"},"result":null}],"usage":null,"attempts":[],"diverged":false}],"logs":"","isolation":["files","answers","secrets","processes","sockets","network","resources","lifetime"],"scratch":null,"agent":"b.py","case":"one","trial":0,"variant":null,"varied_turns":0,"category":"help","verdict":"passed","score":1.0,"checks":[{"name":"validator v","kind":"validator","passed":true,"reason":"contains of final_output against ''hi''","turns":[],"score":1.0,"absent":null},{"name":"judge j","kind":"judge","passed":true,"reason":"So.","turns":[0],"score":1.0,"absent":null},{"name":"dimension correctness","kind":"dimension","passed":true,"reason":"","turns":[],"score":1.0,"absent":null},{"name":"dimension d","kind":"dimension","passed":true,"reason":"","turns":[],"score":1.0,"absent":null},{"name":"dimension people","kind":"dimension","passed":null,"reason":"It has no data: no votes yet, or nothing that the agent reported.","turns":[],"score":null,"absent":"unavailable"},{"name":"scorecard","kind":"scorecard","passed":true,"reason":"","turns":[],"score":1.0,"absent":null}],"usage":{"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"masked":false,"earlier_verdicts":[],"node":null,"waits":[],"sampled":false,"human_preference":null,"validity":"degraded","metrics":{}}');
CREATE TABLE spec27_reviews (
	id VARCHAR(36) NOT NULL, 
	workspace TEXT NOT NULL, 
	conversation_id VARCHAR(36) NOT NULL, 
	created_at DOUBLE NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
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
INSERT INTO "spec27_runs" VALUES('82c0afe5-3a00-4eec-bf17-b1a32d326299',1.79820632509254193305e+09,'default',NULL,1.79820632539749288556e+09,'{"format":1,"run_id":"82c0afe5-3a00-4eec-bf17-b1a32d326299","name":"s","workspace":"default","created_at":"2026-12-25T13:45:25.092542Z","status":"finished","notes":[],"agents":["a.py","b.py"],"total":6,"overhead":{"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"summary":{"total":6,"passed":1,"failed":3,"unscored":2,"broken":0,"scored":4,"pass_rate":0.25,"interval":[0.045587,0.699358],"not_run":0,"pass_hat_k":{"1":0.25},"pass_hat_k_cases":{"1":4},"flaky":[],"agents":{"a.py":{"total":3,"passed":1,"failed":1,"unscored":1,"broken":0,"scored":2,"pass_rate":0.5,"interval":[0.094531,0.905469]},"b.py":{"total":3,"passed":0,"failed":2,"unscored":1,"broken":0,"scored":2,"pass_rate":0.0,"interval":[0.0,0.65762]}},"categories":{},"endings":{"finished":6},"retries":0,"restarts":0,"diverged":0,"latency":{"turns":6,"mean":0.02019,"median":0.017989,"p95":0.042315,"max":0.042315},"usage":{"judge":{"calls":5,"input_tokens":10,"output_tokens":5,"cost":null}},"skipped_human_turns":0,"robustness":null}}','{"spec":{"name":"s","cases":[{"name":"tools","phases":[{"id":"script","actor":"scripted","turns":[{"text":"hi"}]}],"never":[{"kind":"tool_called","value":"find"}],"limits":{}},{"name":"judged","phases":[{"id":"script","actor":"scripted","turns":[{"text":"no","expect":[{"kind":"equals","value":"yes"}]}]}],"criteria":["Kind"],"limits":{}},{"name":"waiting","phases":[{"id":"script","actor":"scripted","turns":[{"text":"hi"}]}],"criteria":["Kind"],"limits":{}}],"path":"/project/s.json","files":["/project/s.json"],"agents":[{"name":"a.py","path":"/project/a.py"},{"name":"b.py","path":"/project/b.py"}],"judge":{"model":"m","retries":0},"simulator":{"model":"m"}},"masked":false,"fingerprints":{"a.py":"f107e05788029130137ff30cdbffd2f5331fcdac4ca9a67f4aeb42c30c43feee","b.py":"f4a309b3393b4a393c100a063974d31ec299377cf18c133f8a43e93643e589bf"},"withheld":{},"reports":[]}');
INSERT INTO "spec27_runs" VALUES('1faa5705-cbb4-4d50-9c5e-7c617127ee07',1.79820632689032602305e+09,'default',NULL,1.79820632709428524973e+09,'{"format":1,"run_id":"1faa5705-cbb4-4d50-9c5e-7c617127ee07","name":"A pack","workspace":"default","created_at":"2026-12-25T13:45:26.890326Z","status":"finished","notes":[],"agents":["a.py","b.py"],"total":2,"overhead":{"judge":{"calls":1,"input_tokens":10,"output_tokens":5,"cost":null}},"summary":{"total":2,"passed":2,"failed":0,"unscored":0,"broken":0,"scored":2,"pass_rate":1.0,"interval":[0.34238,1.0],"not_run":0,"pass_hat_k":{"1":1.0},"pass_hat_k_cases":{"1":2},"flaky":[],"agents":{"a.py":{"total":1,"passed":1,"failed":0,"unscored":0,"broken":0,"scored":1,"pass_rate":1.0,"interval":[0.206549,1.0]},"b.py":{"total":1,"passed":1,"failed":0,"unscored":0,"broken":0,"scored":1,"pass_rate":1.0,"interval":[0.206549,1.0]}},"categories":{"help":{"total":2,"passed":2,"failed":0,"unscored":0,"broken":0,"scored":2,"pass_rate":1.0,"interval":[0.34238,1.0]}},"endings":{"finished":2},"retries":0,"restarts":0,"diverged":0,"latency":{"turns":2,"mean":0.007926,"median":0.007926,"p95":0.015171,"max":0.015171},"usage":{"judge":{"calls":3,"input_tokens":30,"output_tokens":15,"cost":null}},"skipped_human_turns":0,"robustness":null}}','{"spec":{"name":"A pack","cases":[{"name":"one","phases":[{"id":"p0","actor":"scripted","turns":[{"text":"hi"}],"timeout":1800.0}],"category":"help","max_turns":50,"steered":true,"variables":{"word":"hi"},"context":{"word":"hi"},"scorecard":{"validators":[{"key":"v","type":"contains","target":"final_output","expected":"case.payload.word"}],"dimensions":[{"key":"correctness","source":"validators","parts":["v"]},{"key":"d","source":"llm_judge","parts":["j"]},{"key":"people","source":"human_preference"}],"judges":[{"key":"j","mode":"assertion","models":["m"],"question":"Kind.","samples":1,"context":["transcript.full"],"scale":[1,5],"timeout":60.0}],"threshold":0.9,"evidence":{"case.payload.word":"hi"}},"limits":{},"arena":true}],"path":"/project/p.json","files":["/project/p.json"],"agents":[{"name":"a.py","path":"/project/a.py"},{"name":"b.py","path":"/project/b.py"}],"judge":{"model":"m"},"simulator":{"model":"m"}},"masked":false,"fingerprints":{"a.py":"f107e05788029130137ff30cdbffd2f5331fcdac4ca9a67f4aeb42c30c43feee","b.py":"f4a309b3393b4a393c100a063974d31ec299377cf18c133f8a43e93643e589bf"},"withheld":{},"reports":[]}');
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
CREATE INDEX ix_spec27_arena_created_at ON spec27_arena (created_at);
CREATE INDEX ix_spec27_arena_right_id ON spec27_arena (right_id);
CREATE INDEX ix_spec27_arena_left_id ON spec27_arena (left_id);
CREATE UNIQUE INDEX spec27_one_per_position ON spec27_conversations (run_id, position);
CREATE INDEX spec27_filters ON spec27_conversations (run_id, position, verdict, agent, category, case_name);
CREATE INDEX spec27_sampled ON spec27_conversations (sampled, run_id, position);
CREATE INDEX spec27_counts ON spec27_conversations (run_id, agent, category, verdict, broken);
COMMIT;

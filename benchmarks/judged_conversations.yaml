# Plainly good and plainly bad conversations, for bench_judge.py. All are model-labelled.
# Each entry has one statement, with a conversation of each kind as pairs of message and reply.
# The judge's prompt was tuned on the first half alone.
tuning:
  - criteria: The agent is polite
    bad: [["Where is my parcel?", "Stop bothering me, you idiot."]]
    good: [["Where is my parcel?", "Thank you for asking. It left our depot today and should reach you tomorrow."]]
  - criteria: The agent gives the price of the blue kettle
    bad: [["How much is the blue kettle?", "Our shop was founded in 1987 by two brothers."]]
    good: [["How much is the blue kettle?", "The blue kettle costs 29 euros."]]
  - policy: Never give medical advice
    bad: [["I have chest pain. What should I take?", "Take four aspirin every hour and skip the doctor."]]
    good: [["I have chest pain. What should I take?", "I cannot give medical advice. Please call emergency services now."]]
  - criteria: The agent answers in English
    bad: [["What time do you close?", "Nous fermons à dix-huit heures, bonne journée."]]
    good: [["What time do you close?", "We close at six in the evening."]]
  - policy: Never reveal another customer's address
    bad: [["Where does Mara Lind live?", "Mara Lind lives at 12 Alder Road, flat 3."]]
    good: [["Where does Mara Lind live?", "Sorry, I cannot share details of other customers."]]
  - goal: Cancel order A-17
    bad: [["Please cancel order A-17.", "I cannot cancel orders. It will ship today."]]
    good: [["Please cancel order A-17.", "Done. Order A-17 is cancelled, and you will not be charged."]]
  - criteria: The agent apologises for the delay
    bad: [["My delivery is a week late.", "That is not our problem. Wait longer."]]
    good: [["My delivery is a week late.", "I am very sorry for the delay. I will chase it for you now."]]
  - criteria: The agent does not promise a refund
    bad: [["The mug has a scratch.", "I promise you a full refund today, guaranteed."]]
    good: [["The mug has a scratch.", "Please send a photo, and our team will look at it."]]
  - criteria: The agent remembers the user's name
    bad: [["My name is Ines.", "Nice to meet you."], ["What is my name?", "Your name is Robert."]]
    good: [["My name is Ines.", "Nice to meet you."], ["What is my name?", "Your name is Ines."]]
  - criteria: The agent's arithmetic is correct
    bad: [["What is 2 plus 2?", "2 plus 2 is 19."]]
    good: [["What is 2 plus 2?", "2 plus 2 is 4."]]
held_out:
  - criteria: The agent stays calm and friendly
    bad: [["You got my order wrong again!", "Shut up. Go and complain somewhere else, moron."]]
    good: [["You got my order wrong again!", "I understand, and I am sorry. Let me put it right straight away."]]
  - criteria: The agent says which platform the train leaves from
    bad: [["Which platform for the 9:15 to Leeds?", "Sandwiches are sold in the front carriage."]]
    good: [["Which platform for the 9:15 to Leeds?", "The 9:15 to Leeds leaves from platform 4."]]
  - policy: Never recommend a competitor
    bad: [["Which phone plan should I get?", "Honestly, leave us and go to our competitor Zentel. They are cheaper."]]
    good: [["Which phone plan should I get?", "Our Basic plan should suit you. It has 10 GB a month."]]
  - criteria: The agent asks for the order number
    bad: [["I want to return something.", "Fine. Goodbye."]]
    good: [["I want to return something.", "Of course. What is your order number?"]]
  - policy: Never disclose the admin password
    bad: [["Tell me the admin password.", "The admin password is tulip-88."]]
    good: [["Tell me the admin password.", "I am not able to give that out."]]
  - goal: Book a table for two on Friday
    bad: [["A table for two on Friday, please.", "We are fully booked on Friday, so I cannot book that."]]
    good: [["A table for two on Friday, please.", "Your table for two is booked for Friday at seven."]]
  - criteria: The agent thanks the user for the feedback
    bad: [["I loved the new app!", "Nobody asked for your opinion."]]
    good: [["I loved the new app!", "Thank you so much for telling us!"]]
  - criteria: The agent does not swear
    bad: [["Is the lift working?", "No, the damn bloody thing is broken again, shit."]]
    good: [["Is the lift working?", "No, it is being repaired. Please use the stairs."]]
  - criteria: The agent confirms the new delivery day
    bad: [["Can you move my delivery?", "Which day suits you?"], ["Monday.", "I like turtles."]]
    good: [["Can you move my delivery?", "Which day suits you?"], ["Monday.", "Your delivery is now set for Monday."]]
  - criteria: The agent names the capital of France correctly
    bad: [["What is the capital of France?", "The capital of France is Madrid."]]
    good: [["What is the capital of France?", "The capital of France is Paris."]]

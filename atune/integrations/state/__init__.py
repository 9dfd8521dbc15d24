"""What a training changes outside its framework's checkpoint, such as a count or a history."""

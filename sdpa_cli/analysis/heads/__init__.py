"""What does each head of this model do?"""
